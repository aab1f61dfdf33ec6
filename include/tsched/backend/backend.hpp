#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tsched/graph/graph.hpp"
#include "tsched/plan/captured_parts.hpp"

namespace tsched::detail {

/// One half of a plan, ready to run on one set of addresses.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run() = 0;

  /// For each part that the plan took for capturable, and that is launched step by step instead, the reason.
  std::vector<std::string> obstacles;
};

/// An op's launch turns out to need calling at every run.
struct NotCapturable : Error {
  explicit NotCapturable(const std::string& reason) : Error(reason) {}
};

/// How a backend will run a kernel.
struct KernelChoice {
  std::string method{};
  double microseconds = 0;
  /// See `algo::Task::share`.
  double share = 0;
  std::int64_t workspace = 0;
  /// For a generated kernel.
  std::string source{};
  /// Why the user's op that it works for runs in a slower form than usual.
  std::vector<std::string> fallbacks{};
};

/// The addresses that one step works on.
struct Arguments {
  std::vector<std::byte*> buffers{};
  std::byte* workspace = nullptr;
};

/// A copy of a backend serves one plan: it chooses kernels, and then runs the plan made from their costs. An executable
/// refers to its plan.
template <class B>
concept Backend = std::copy_constructible<B> &&
                  requires(B backend, const Op& op, const Call& call, Graph graph, const std::vector<Kernel>& kernels,
                           const Plan& plan, std::vector<Arguments> steps) {
                    { backend.keeps(op, call) } -> std::same_as<bool>;
                    { backend.specialize(std::move(graph)) } -> std::same_as<Graph>;
                    { backend.choose(kernels) } -> std::same_as<std::vector<KernelChoice>>;
                    {
                      backend.instantiate(plan, std::move(steps), Half::forward)
                    } -> std::same_as<std::unique_ptr<Executable>>;
                  };

/// The costs of a device that is known only by its peak rates. The defaults are a current data-centre GPU's.
struct Roofline {
  double bytes_per_microsecond = 3e6;
  double flops_per_microsecond = 7e8;
  double launch_microseconds = 2;

  [[nodiscard]] double busy(const Kernel& kernel) const {
    return std::max(static_cast<double>(kernel.traffic) / bytes_per_microsecond, kernel.flops / flops_per_microsecond);
  }

  [[nodiscard]] KernelChoice estimate(const Kernel& kernel) const {
    const double time = launch_microseconds + busy(kernel);
    return {.microseconds = time, .share = busy(kernel) / time};
  }
};

/// `externals` has the address of each buffer that lies outside the arena.
[[nodiscard]] inline std::vector<Arguments> bind_arguments(const Plan& plan, std::byte* arena,
                                                           const std::vector<std::byte*>& externals) {
  std::vector<Arguments> steps;
  for (const algo::Step& step : plan.schedule.steps) {
    const algo::Task& task = plan.tasks.tasks[step.task];
    Arguments& arguments = steps.emplace_back(Arguments{.workspace = arena + step.workspace});
    const auto bind = [&](const std::vector<std::size_t>& buffers, const std::vector<std::int64_t>& offsets) {
      for (std::size_t i = 0; i < buffers.size(); ++i) {
        arguments.buffers.push_back(plan.tasks.buffers[buffers[i]].external ? externals[buffers[i]]
                                                                            : arena + offsets[i]);
      }
    };
    bind(task.reads, step.reads);
    bind(task.writes, step.writes);
  }
  return steps;
}

}  // namespace tsched::detail

#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tsched/graph/graph.hpp"
#include "tsched/passes/plan.hpp"

namespace tsched::detail {

using Memory = std::shared_ptr<std::byte>;

/// A device's memory, and the one order in which copies and runs reach it.
class Queue {
 public:
  virtual ~Queue() = default;
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual std::int64_t available_bytes() const = 0;
  /// Aligned to `buffer_alignment`.
  [[nodiscard]] virtual Memory allocate(std::int64_t bytes) = 0;
  /// The caller may change the data as soon as it returns.
  virtual void upload(std::byte* to, std::span<const std::byte> data) = 0;
  virtual void download(std::span<std::byte> to, const std::byte* from) = 0;
  virtual void wait() = 0;
};

/// A plan that is ready to run.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run() = 0;
};

/// How a backend will run a kernel.
struct KernelChoice {
  std::string method{};
  double microseconds = 0;
  /// See `algo::Task::share`.
  double share = 0;
  std::int64_t workspace = 0;
};

/// The addresses that one step works on.
struct Arguments {
  std::vector<std::byte*> buffers{};
  std::byte* workspace = nullptr;
};

/// A backend serves one compilation: it chooses kernels, and then runs the plan made from their costs.
template <class B>
concept Backend =
    requires(B backend, const std::vector<Kernel>& kernels, const Plan& plan, std::vector<Arguments> steps) {
      { backend.choose(kernels) } -> std::same_as<std::vector<KernelChoice>>;
      { backend.instantiate(plan, std::move(steps)) } -> std::same_as<std::unique_ptr<Executable>>;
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

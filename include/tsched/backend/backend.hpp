#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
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
  /// Whether its results may take the bytes of its operands, where its task allows that.
  bool works_in_place = true;
};

/// The addresses that one step works on.
struct Arguments {
  std::vector<std::byte*> buffers{};
  std::byte* workspace = nullptr;
};

/// A device that runs plans. One object serves one plan: it chooses the kernels, and then runs the plan that is made
/// from their costs.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Hears of the user's graph before any pass, so that it can get ready meanwhile.
  virtual void expect(const Graph& /*graph*/) {}

  /// Whether it may have a kernel for the whole op, which is then not decomposed. This runs nothing.
  [[nodiscard]] virtual bool keeps(const Op& op, const Call& call) const = 0;

  /// Whether it puts state back by itself when a user's op throws.
  [[nodiscard]] virtual bool restores_state() const { return false; }

  /// Autotuning: whether an op that it keeps turns out to have a kernel that works.
  [[nodiscard]] virtual bool try_out(const Op& /*op*/, const Call& /*call*/) { return true; }

  /// Rewrites a decomposed graph into forms that suit this device.
  [[nodiscard]] virtual Graph specialize(Graph graph) { return graph; }

  /// Whether it may be able to run a kernel that holds a product and a region. This runs nothing.
  [[nodiscard]] virtual bool may_fuse(const Kernel& /*kernel*/) const { return false; }

  /// Autotuning: for each, whether the kernels together work, and are faster. The plan has the `settled` kernels of
  /// libraries whatever the answers, so it may tune them while it waits for a compiler.
  [[nodiscard]] virtual std::vector<bool> pays(const std::vector<Alternatives>& choices,
                                               const std::vector<Kernel>& /*settled*/) {
    return std::vector<bool>(choices.size(), true);
  }

  /// Autotuning: picks a way to run each kernel, and gives its costs.
  [[nodiscard]] virtual std::vector<KernelChoice> choose(const std::vector<Kernel>& kernels) = 0;

  /// The executable refers to the plan.
  [[nodiscard]] virtual std::unique_ptr<Executable> instantiate(const Plan& plan, std::vector<Arguments> steps,
                                                                Half half) = 0;

  /// The same for addresses that may never come again, where a capture would cost more than it saves.
  [[nodiscard]] virtual std::unique_ptr<Executable> instantiate_once(const Plan& plan, std::vector<Arguments> steps,
                                                                     Half half) {
    return instantiate(plan, std::move(steps), half);
  }

  /// Runs all of a plan's steps, one at a time, and gives each one's microseconds.
  [[nodiscard]] virtual std::vector<double> time_steps(const Plan& /*plan*/, const std::vector<Arguments>& /*steps*/) {
    fail("a simulated device runs nothing");
  }

  /// The largest of all ranks' times. A time that shapes the graph must go through this, so that ranks decide alike.
  std::function<double(double)> slowest_of_ranks = [](double time) { return time; };
};

using BackendFactory = std::function<std::shared_ptr<Backend>()>;

template <std::derived_from<Backend> B>
[[nodiscard]] BackendFactory copies_of(const B& prototype) {
  return [prototype] { return std::make_shared<B>(prototype); };
}

/// The costs of a device that is known only by its peak rates. The defaults are a current data-centre GPU's.
struct Roofline {
  double bytes_per_microsecond = 3e6;
  double flops_per_microsecond = 7e8;
  double launch_microseconds = 2;

  [[nodiscard]] double busy(const Kernel& kernel) const {
    if (kernel.op && !kernel.regions.empty() && kernel.regions[0].is_rare) return 0;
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

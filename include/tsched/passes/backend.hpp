#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tsched/graph/graph.hpp"
#include "tsched/passes/parts.hpp"

namespace tsched::detail {

using Memory = std::shared_ptr<std::byte>;

struct Upload {
  std::byte* to = nullptr;
  std::span<const std::byte> data;
  /// Device memory of the same size, which lets the copy overlap earlier runs. Or null.
  std::byte* staging = nullptr;
};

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

  /// An input of this many bytes is worth a staging buffer.
  [[nodiscard]] virtual bool stages(std::int64_t bytes) const = 0;
  virtual void upload_together(std::span<const Upload> uploads) = 0;
  /// Between any two places that the device can reach, with no wait.
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  /// A copy in host memory, which is whole after the next `wait`.
  [[nodiscard]] virtual Memory keep(const std::byte* from, std::size_t bytes) = 0;
  /// Whether the pointer is to this device's memory, and not to the host's. Another device's is an error.
  [[nodiscard]] virtual bool holds(const std::byte* pointer) const = 0;

  /// Until `leave`, work goes to the caller's stream, after all earlier work.
  virtual void enter(CudaStream stream) = 0;
  virtual void leave() noexcept = 0;
  /// The caller is capturing the stream that was entered.
  [[nodiscard]] virtual bool is_recording() const = 0;
};

/// One half of a plan, ready to run on one set of addresses.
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
  /// For a generated kernel.
  std::string source{};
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

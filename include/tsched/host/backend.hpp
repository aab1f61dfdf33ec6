#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <thread>
#include <vector>

#include "tsched/host/kernel.hpp"
#include "tsched/host/state_backup.hpp"
#include "tsched/host/stopwatch.hpp"
#include "tsched/io/host_memory.hpp"

namespace tsched::detail::host {

class HostQueue final : public Queue {
 public:
  [[nodiscard]] std::string name() const override { return "host"; }
  [[nodiscard]] std::int64_t available_bytes() const override { return available_host_bytes(); }

  /// New memory is all NaNs, so that a read of something never written shows.
  [[nodiscard]] Memory allocate(std::int64_t bytes) override {
    if (allocator) return allocate_aligned(allocator, bytes);
    static constexpr std::align_val_t alignment{buffer_alignment};
    check_host_has(bytes);
    auto* memory = static_cast<std::byte*>(::operator new(bytes, alignment, std::nothrow));
    if (memory == nullptr) fail("the host has no room for ", bytes, " bytes");
    std::fill_n(memory, bytes, std::byte{0xff});
    return {memory, [](std::byte* start) { ::operator delete(start, alignment); }};
  }

  // libstdc++ 12's ranges::copy would move constant bytes one at a time.
  void upload(std::byte* to, std::span<const std::byte> data) override { std::copy_n(data.data(), data.size(), to); }
  void download(std::span<std::byte> to, const std::byte* from) override { std::copy_n(from, to.size(), to.begin()); }
  void wait() override {}
  [[nodiscard]] std::unique_ptr<Stopwatch> make_stopwatch() override { return std::make_unique<HostStopwatch>(); }

  [[nodiscard]] Memory allocate_on_host(std::int64_t bytes) override { return allocate(bytes); }
  void watch(Ranks /*ranks*/) override {}
  [[nodiscard]] std::optional<CudaStream> cuda_stream() override { return std::nullopt; }

  [[nodiscard]] bool stages(std::int64_t /*bytes*/) const override { return false; }
  void upload_together(std::span<const Upload> uploads) override {
    for (const Upload& each : uploads) upload(each.to, each.data);
  }
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override { std::copy_n(from, bytes, to); }
  [[nodiscard]] Memory keep(const std::byte* from, std::size_t bytes) override {
    Memory kept = allocate(static_cast<std::int64_t>(bytes));
    copy(kept.get(), from, bytes);
    return kept;
  }
  [[nodiscard]] bool holds(const std::byte* /*pointer*/) const override { return true; }

  void enter(CudaStream /*stream*/) override { fail("a program on the host cannot run on a CUDA stream"); }
  void leave() noexcept override {}
  [[nodiscard]] bool is_recording() const override { return false; }
};

/// One thread for each stream, with the plan's own waits and offsets, so ThreadSanitizer checks real schedules.
class HostExecutable final : public Executable {
 public:
  HostExecutable(const Plan& plan, std::vector<Arguments> arguments, Half half, std::optional<std::uint64_t> jitter)
      : steps_(plan.schedule.steps.size()), jitter_(jitter), backup_(plan, arguments, half) {
    const auto [begin, end] = steps_in(plan, half);
    for (std::size_t i = begin; i < end; ++i) {
      const algo::Step& planned = plan.schedule.steps[i];

      ReadyStep& step = steps_[i];
      step.kernel.emplace(plan.kernels[planned.task]);
      step.waits = planned.waits;
      std::erase_if(step.waits, [first = begin](std::size_t wait) { return wait < first; });
      step.arguments = std::move(arguments[i]);
      streams_.resize(std::max<std::size_t>(streams_.size(), planned.stream + 1));
      streams_[planned.stream].push_back(i);
    }
  }

  void run() override {
    const StateBackup::Copy before = backup_.take();
    ++runs_;
    failed_ = false;
    std::exception_ptr first;
    {
      std::vector<std::jthread> threads;
      try {
        for (std::size_t stream = 1; stream < streams_.size(); ++stream)
          threads.emplace_back([this, stream] { run_stream(stream); });
      } catch (const std::exception& error) {
        abandon();
        first = std::make_exception_ptr(Error(cat("the host cannot start a thread for a stream: ", error.what())));
      }
      if (!streams_.empty() && !first) run_stream(0);
    }
    for (ReadyStep& step : steps_) {
      const std::exception_ptr failure = std::exchange(step.failure, nullptr);
      if (!first) first = failure;
    }
    if (!first) return;
    backup_.restore(before);
    std::rethrow_exception(first);
  }

 private:
  struct ReadyStep {
    std::optional<HostKernel> kernel;
    std::vector<std::size_t> waits;
    Arguments arguments;
    std::exception_ptr failure;
    /// The last run in which it ended.
    std::atomic<unsigned> ended{0};
  };

  /// Lets the threads that have started end, with no wait for those that have not.
  void abandon() {
    failed_ = true;
    for (ReadyStep& step : steps_) {
      step.ended.store(runs_);
      step.ended.notify_all();
    }
  }

  void run_stream(std::size_t stream) {
    for (const std::size_t index : streams_[stream]) {
      ReadyStep& step = steps_[index];
      for (const std::size_t wait : step.waits) steps_[wait].ended.wait(runs_ - 1, std::memory_order_acquire);
      if (jitter_) std::this_thread::sleep_for(std::chrono::microseconds(mix(mix(*jitter_, runs_), index) % 300));
      try {
        if (!failed_.load(std::memory_order_relaxed)) step.kernel->run(step.arguments);
      } catch (...) {
        step.failure = std::current_exception();
        failed_.store(true, std::memory_order_relaxed);
      }
      step.ended.store(runs_);
      step.ended.notify_all();
    }
  }

  std::vector<ReadyStep> steps_;
  std::vector<std::vector<std::size_t>> streams_;
  std::optional<std::uint64_t> jitter_;
  StateBackup backup_;
  unsigned runs_ = 0;
  /// After a failure, steps end without running, so that no state is updated from what was never computed.
  std::atomic<bool> failed_{false};
};

/// It plans with a GPU's costs, so that tests without one see the plans that a GPU would run.
class HostBackend : public Backend {
 public:
  /// `jitter` seeds random delays before each step, with which tests vary the interleaving.
  explicit HostBackend(std::optional<std::uint64_t> jitter = {}) : jitter_(jitter) {}

  [[nodiscard]] bool keeps(const Op& op, const Call& /*call*/) const override { return op.runs_on_host(); }
  [[nodiscard]] bool restores_state() const override { return true; }

  [[nodiscard]] std::vector<KernelChoice> choose(const std::vector<Kernel>& kernels) override {
    std::vector<KernelChoice> choices;
    for (const Kernel& kernel : kernels) {
      if (kernel.is_users()) {
        if (!kernel.op->runs_on_host())
          fail(kernel.describe(), ": the op runs only on a GPU; give it a launch for the host, or a decomposition");
        choices.push_back(UserKernel(kernel).estimate(kernel));
        continue;
      }
      KernelChoice& choice = choices.emplace_back(Roofline{}.estimate(kernel));
      const bool is_indexing = kernel.op && is_indexing_kernel(*kernel.op);
      choice.method = is_indexing ? "plain loops" : kernel.op ? "matrix product" : "interpreted";
      if (kernel.op && !is_indexing && kernel.bodies.empty())
        choice.workspace = kernel.scratch_bytes() + LibraryCall(kernel).workspace();
    }
    return choices;
  }

  [[nodiscard]] std::unique_ptr<Executable> instantiate(const Plan& plan, std::vector<Arguments> steps,
                                                        Half half) override {
    return std::make_unique<HostExecutable>(plan, std::move(steps), half, jitter_);
  }

  [[nodiscard]] std::vector<double> time_steps(const Plan& plan, const std::vector<Arguments>& steps) override {
    std::vector<double> times;
    for (const algo::Step& step : plan.schedule.steps) {
      HostKernel kernel(plan.kernels[step.task]);
      HostStopwatch watch;
      watch.start();
      kernel.run(steps[times.size()]);
      watch.stop();
      times.push_back(*watch.microseconds());
    }
    return times;
  }

 private:
  std::optional<std::uint64_t> jitter_;
};

}  // namespace tsched::detail::host

#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "tsched/backend/user_kernel.hpp"
#include "tsched/cuda/pinned.hpp"
#include "tsched/cuda/recorded_copies.hpp"
#include "tsched/cuda/tuning/candidate.hpp"
#include "tsched/ops/custom/task.hpp"

namespace tsched::detail::cuda {

inline void launch_on_device(const UserKernel& user, const Arguments& arguments, cudaStream_t stream, bool warming_up) {
  const auto copy = [stream](void* to, const void* from, std::size_t bytes) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy an operand");
  };
  const std::vector<std::byte*> at = user.addresses(arguments);
  const bool is_recorded = is_capturing(stream);
  const Recording::Nodes before = is_recorded ? Recording(stream).tail() : Recording::Nodes{};
  cudaGetLastError();  // An error left by the caller's earlier work is not the op's.
  user.op().launch(Internal::make<CudaLaunch>(user.prepare(at, arguments.workspace, copy), stream, warming_up));
  check(cudaGetLastError(), "run the op's launch");
  // A warm-up's recording never runs.
  if (!is_recorded || warming_up) return;
  for (cudaGraphNode_t node : recorded_since(Recording(stream), before)) {
    check_copies_in(node);
    set_priority(node, user.op().traits().priority);
  }
}

/// Brings a host op its inputs, and takes its results back.
class HostDetour {
 public:
  HostDetour(const Kernel& kernel, std::int64_t workspace) : user_(kernel) {
    std::int64_t total = round_up(workspace, buffer_alignment);
    for (const KernelOperand& operand : kernel.operands) {
      bytes_.push_back(product(operand.layout.sizes) * bytes_of(operand.dtype));
      total += round_up(bytes_.back(), buffer_alignment);
    }
    memory_ = pinned_memory(std::max<std::int64_t>(total, 1));
    std::byte* next = memory_.get() + round_up(workspace, buffer_alignment);
    for (const std::int64_t bytes : bytes_)
      at_.push_back(std::exchange(next, next + round_up(bytes, buffer_alignment)));
  }

  void run(const Arguments& arguments, cudaStream_t stream) const {
    const std::vector<std::byte*> device = user_.addresses(arguments);
    const std::size_t inputs = user_.types().inputs.size();
    for (std::size_t i = 0; i < inputs; ++i)
      check(cudaMemcpyAsync(at_[i], device[i], bytes_[i], cudaMemcpyDefault, stream), "read an input back");
    check(cudaStreamSynchronize(stream), "finish the work before it");
    const auto copy = [](void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); };
    user_.op().launch(Internal::make<HostLaunch>(user_.prepare(at_, memory_.get(), copy)));
    for (std::size_t i = inputs; i < at_.size(); ++i)
      check(cudaMemcpyAsync(device[i], at_[i], bytes_[i], cudaMemcpyDefault, stream), "upload a result");
  }

 private:
  UserKernel user_;
  Sizes bytes_;
  /// The workspace, and then the operands.
  Pinned memory_;
  std::vector<std::byte*> at_;
};

/// Operands for one warm-up after another. Thousands of tasks may each take a slice of one large tensor, so the memory
/// is kept between them, and only what a task uses is cleared.
class WarmUpMemory {
 public:
  [[nodiscard]] Arguments zeros_for(const Kernel& kernel, std::int64_t workspace, cudaStream_t stream) {
    std::int64_t total = round_up(workspace + 1, buffer_alignment);
    Sizes offsets;
    for (const std::int64_t bytes : kernel.argument_bytes)
      offsets.push_back(std::exchange(total, total + round_up(bytes, buffer_alignment)));
    if (total > bytes_) {
      memory_.reset();
      bytes_ = 0;
      memory_ = device_memory(total);
      bytes_ = total;
    }
    Arguments arguments{.workspace = memory_.get()};
    for (const std::int64_t offset : offsets) arguments.buffers.push_back(memory_.get() + offset);

    check(cudaMemsetAsync(arguments.workspace, 0, workspace, stream), "clear memory");
    const auto clear = [&](std::size_t operand, const Layout& layout) {
      const std::int64_t unit = bytes_of(kernel.operands[operand].dtype);
      std::byte* first = arguments.buffers[kernel.operands[operand].argument] + layout.offset * unit;
      check(cudaMemsetAsync(first, 0, layout.reach() * unit, stream), "clear memory");
    };
    if (const TaskData* task = task_in(*kernel.op)) {
      for (const TaskOperand& each : task->operands)
        clear(each.input ? *each.input : kernel.input_count + *each.result, each.layout);
    } else {
      for (std::size_t i = 0; i < kernel.operands.size(); ++i) clear(i, kernel.operands[i].layout);
    }
    check(cudaStreamSynchronize(stream), "clear memory");
    return arguments;
  }

 private:
  Memory memory_;
  std::int64_t bytes_ = 0;
};

/// Launches the op, and returns its time if that is known. An op with a side effect is only captured, into a graph that
/// never runs: its libraries start, and its kernels do not.
[[nodiscard]] inline std::optional<double> warm_up(const Kernel& kernel, const Arguments& arguments,
                                                   cudaStream_t stream) {
  const UserKernel user(kernel);
  if (kernel.op->has_side_effect()) {
    const Capture never_run(stream, cudaStreamCaptureModeRelaxed);
    launch_on_device(user, arguments, stream, true);
    return std::nullopt;
  }

  const Event start = make_event(cudaEventDefault);
  const Event stop = make_event(cudaEventDefault);
  launch_on_device(user, arguments, stream, true);
  record(start, stream);
  launch_on_device(user, arguments, stream, true);
  record(stop, stream);
  check(cudaEventSynchronize(stop.get()), "warm the op up");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "time the op");
  return 1e3 * milliseconds;
}

/// A user's kernel is never tried on random operands, since it may index by them.
[[nodiscard]] inline std::pair<KernelChoice, Candidate> adopt(const Kernel& kernel, WarmUpMemory& memory,
                                                              cudaStream_t stream) {
  const UserKernel user(kernel);
  KernelChoice choice = user.estimate(kernel);
  Candidate candidate{choice.method};
  if (!kernel.op->runs_on_cuda()) {
    candidate.launch = [detour = std::make_shared<HostDetour>(kernel, std::exchange(choice.workspace, 0))](
                           const Arguments& arguments, Launcher launcher) { detour->run(arguments, launcher.stream); };
    return {choice, candidate};
  }
  const Traits traits = kernel.op->traits();
  if (traits.warm_up && traits.capturable) {
    as_step(kernel, [&] {
      const std::optional<double> time = warm_up(kernel, memory.zeros_for(kernel, choice.workspace, stream), stream);
      if (time && traits.microseconds <= 0) choice.microseconds = *time;
    });
  }
  candidate.launch = [user](const Arguments& arguments, Launcher launcher) {
    launch_on_device(user, arguments, launcher.stream, false);
  };
  return {choice, candidate};
}

}  // namespace tsched::detail::cuda

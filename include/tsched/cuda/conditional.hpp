#pragma once

// Loops and branches as CUDA's conditional nodes, which decide on the device.

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/backend/control_kernel.hpp"
#include "tsched/cuda/codegen/nvrtc.hpp"

namespace tsched::detail::cuda {

/// A conditional's body has fixed addresses. This kernel moves slices and carries to and from them, and sets the
/// condition. It runs before and after the body. Each of those launches reads one step counter and writes the other,
/// so that all blocks of a launch read the same count.
///
/// A large carry is not moved: it alternates between two places, and `parity` picks one of two recordings of the body.
/// `from_swing` is how far its place after an odd number of steps lies from the other.
inline constexpr std::string_view loop_control_source = R"cuda(
typedef long long i64;
extern "C" __device__ __attribute__((cudart_builtin)) void cudaGraphSetConditional(unsigned long long, unsigned);
struct Move { char* to; const char* from; i64 bytes, to_step, from_step, from_swing; };
struct LoopControl { Move moves[32]; i64* counters; const char* flag; const int* count; unsigned long long handle, parity; i64 length; int role, reverse, alternates; };
enum { START, BEFORE, AFTER, FINISH };

extern "C" __global__ void loop_control(const __grid_constant__ LoopControl s) {
  const i64 steps = s.count ? *s.count : s.length, done = s.role == START ? 0 : s.counters[s.role == AFTER];
  const i64 index = s.reverse ? steps - 1 - done : done;
  const Move& move = s.moves[blockIdx.y];
  char* to = move.to + index * move.to_step;
  const char* from = move.from + index * move.from_step + done % 2 * move.from_swing;
  if (s.role == FINISH && to == from) return;
  const i64 first = blockIdx.x * 256LL + threadIdx.x, stride = gridDim.x * 256LL;
  const i64 wide = ((i64)to | (i64)from) % 16 == 0 ? move.bytes / 16 : 0;
  for (i64 i = first; i < wide; i += stride) ((uint4*)to)[i] = ((const uint4*)from)[i];
  for (i64 i = 16 * wide + first; i < move.bytes; i += stride) to[i] = from[i];
  if (first != 0 || blockIdx.y != 0 || s.role == FINISH) return;
  const i64 next = s.role == AFTER ? done + 1 : done;
  s.counters[s.role == BEFORE] = next;
  if (s.role != BEFORE) cudaGraphSetConditional(s.handle, next < steps && (!s.flag || *s.flag));
  else if (s.alternates) cudaGraphSetConditional(s.parity, done % 2 == 0);
}
)cuda";

/// Records one loop or branch into a capture.
class Conditional {
 public:
  /// Launches a body's steps on a stream.
  using RunBody = std::function<void(std::size_t body, const std::vector<Arguments>&, cudaStream_t)>;

  Conditional(const ControlKernel& control, const Arguments& at, const void* loop_control)
      : control_(&control), at_(&at), loop_control_(loop_control) {}

  void record(cudaStream_t stream, const RunBody& run) && {
    const Control& op = control_->op();
    settings_.handle = make_condition(stream);
    settings_.counters = at_->workspace;
    settings_.length = control_->is_branch() ? 1 : op.length.value();
    settings_.reverse = op.reverse ? 1 : 0;
    if (op.kind == Control::Kind::counted) settings_.count = control_->whole(*at_, control_->inputs() - 1);
    if (control_->is_branch() || op.kind == Control::Kind::until) settings_.flag = control_->whole(*at_, 0);
    if (!control_->is_branch()) return record_loop(stream, run);

    launch(Role::start, {}, stream);
    add_node(stream, settings_.handle, cudaGraphCondTypeIf, 2, [&](std::size_t side, cudaStream_t inner) {
      run(side, control_->bind(side, control_->whole_frame(*at_), *at_), inner);
    });
  }

 private:
  enum class Role : std::uint8_t { start, before, after, finish };

  /// From this size on, copying a carry takes longer than the branch that avoids it.
  static constexpr std::int64_t least_alternating_bytes = 4_MiB;

  // As the kernel declares them.
  struct Move {
    std::byte* to = nullptr;
    const std::byte* from = nullptr;
    std::int64_t bytes = 0;
    std::int64_t to_step = 0;
    std::int64_t from_step = 0;
    std::int64_t from_swing = 0;
  };

  struct LoopControl {
    std::array<Move, 32> moves{};
    std::byte* counters = nullptr;
    const std::byte* flag = nullptr;
    const std::byte* count = nullptr;
    cudaGraphConditionalHandle handle = 0;
    cudaGraphConditionalHandle parity = 0;
    std::int64_t length = 0;
    int role = 0;
    int reverse = 0;
    int alternates = 0;
  };

  [[nodiscard]] static cudaGraph_t captured_graph(cudaStream_t stream) {
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), "query a capture");
    return graph;
  }

  [[nodiscard]] static cudaGraphConditionalHandle make_condition(cudaStream_t stream) {
    cudaGraphConditionalHandle handle = 0;
    check(cudaGraphConditionalHandleCreate(&handle, captured_graph(stream), 0, 0), "make a condition");
    return handle;
  }

  [[nodiscard]] bool alternates(std::size_t operand) const {
    return operand < control_->op().carries && control_->bytes(operand) >= least_alternating_bytes;
  }

  [[nodiscard]] std::int64_t swing_of(std::size_t carry) const {
    const auto address = [](const std::byte* at) { return reinterpret_cast<std::intptr_t>(at); };
    const std::size_t result = control_->inputs() + carry;
    return alternates(carry) ? address(control_->fixed_place(*at_, result)) - address(control_->whole(*at_, result))
                             : 0;
  }

  /// The current carries live in the loop's results, or those that alternate do after an even number of steps.
  void record_loop(cudaStream_t stream, const RunBody& run) {
    const ControlKernel& loop = *control_;
    ControlKernel::Frame frame = loop.whole_frame(*at_);
    std::vector<Move> start;
    std::vector<Move> before;
    std::vector<Move> after;
    std::vector<Move> finish;
    for (std::size_t i = 0; i < loop.inputs(); ++i) {
      if (i >= loop.op().carries && !loop.is_sliced(i)) continue;
      std::byte* given =
          std::exchange(frame.inputs[i], loop.is_sliced(i) ? loop.fixed_place(*at_, i) : frame.outputs[i]);
      (loop.is_sliced(i) ? before : start)
          .push_back({frame.inputs[i], given, loop.bytes(i), 0, loop.is_sliced(i) ? loop.bytes(i) : 0});
    }
    for (std::size_t i = 0; i < loop.results(); ++i) {
      const std::int64_t bytes = loop.bytes(loop.inputs() + i);
      std::byte* result = std::exchange(frame.outputs[i], loop.fixed_place(*at_, loop.inputs() + i));
      if (const auto history = loop.body().histories.find(i); history != loop.body().histories.end()) {
        before.push_back({result, frame.inputs[history->second], bytes, bytes, 0, swing_of(history->second)});
      } else if (alternates(i)) {
        finish.push_back({result, result, bytes, 0, 0, swing_of(i)});
      } else {
        after.push_back({result, frame.outputs[i], bytes, i < loop.op().carries ? 0 : bytes});
      }
    }
    launch(Role::start, start, stream);
    if (settings_.flag != nullptr) settings_.flag = frame.outputs[0];
    add_node(stream, settings_.handle, cudaGraphCondTypeWhile, 1, [&](std::size_t, cudaStream_t inner) {
      settings_.alternates = finish.empty() ? 0 : 1;
      if (!finish.empty()) settings_.parity = make_condition(inner);
      launch(Role::before, before, inner);
      record_step(frame, inner, run);
      launch(Role::after, after, inner);
    });
    if (!finish.empty()) launch(Role::finish, finish, stream);
  }

  void record_step(const ControlKernel::Frame& even, cudaStream_t stream, const RunBody& run) const {
    if (settings_.alternates == 0) return run(0, control_->bind(0, even, *at_), stream);
    ControlKernel::Frame odd = even;
    for (std::size_t i = 0; i < control_->op().carries; ++i) {
      if (alternates(i)) std::swap(odd.inputs[i], odd.outputs[i]);
    }
    add_node(stream, settings_.parity, cudaGraphCondTypeIf, 2, [&](std::size_t side, cudaStream_t inner) {
      run(0, control_->bind(0, side == 0 ? even : odd, *at_), inner);
    });
  }

  void launch(Role role, const std::vector<Move>& moves, cudaStream_t stream) const {
    LoopControl arguments = settings_;
    arguments.role = static_cast<int>(role);
    for (std::size_t first = 0; first == 0 || first < moves.size(); first += arguments.moves.size()) {
      const std::size_t count = std::min(moves.size() - first, arguments.moves.size());
      std::int64_t most = 1;
      for (std::size_t i = 0; i < count; ++i) most = std::max(most, (arguments.moves[i] = moves[first + i]).bytes);
      const dim3 blocks(static_cast<unsigned>(std::min<std::int64_t>(ceil_div(most, 8192), 1024)),
                        static_cast<unsigned>(std::max<std::size_t>(count, 1)));
      void* parameter = &arguments;
      check(cudaLaunchKernel(loop_control_, blocks, dim3(256), &parameter, 0, stream), "launch a kernel");
    }
  }

  static void add_node(cudaStream_t stream, cudaGraphConditionalHandle condition, cudaGraphConditionalNodeType type,
                       unsigned bodies, const std::function<void(std::size_t, cudaStream_t)>& fill) {
    const Recording outer(stream);
    const Recording::Nodes before = outer.tail();
    cudaGraphNodeParams parameters{};
    parameters.type = cudaGraphNodeTypeConditional;
    parameters.conditional.handle = condition;
    parameters.conditional.type = type;
    parameters.conditional.size = bodies;
    cudaGraphNode_t node = nullptr;
    check(cudaGraphAddNode(&node, captured_graph(stream), before.data(), nullptr, before.size(), &parameters),
          "add a conditional node");
    outer.follow({node});

    const Stream inner = [] {
      const RelaxedCapture relaxed;
      return make_stream();
    }();
    for (std::size_t body = 0; body < bodies; ++body) {
      check(cudaStreamBeginCaptureToGraph(inner.get(), parameters.conditional.phGraph_out[body], nullptr, nullptr, 0,
                                          cudaStreamCaptureModeThreadLocal),
            "capture a body");
      // The node owns the graph that ending the capture gives.
      cudaGraph_t same = nullptr;
      try {
        fill(body, inner.get());
      } catch (...) {
        if (cudaStreamEndCapture(inner.get(), &same) != cudaSuccess) cudaGetLastError();
        throw;
      }
      check(cudaStreamEndCapture(inner.get(), &same), "capture a body");
    }
  }

  const ControlKernel* control_;
  const Arguments* at_;
  const void* loop_control_;
  LoopControl settings_;
};

}  // namespace tsched::detail::cuda

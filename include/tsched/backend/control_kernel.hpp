#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "tsched/backend/backend.hpp"

namespace tsched::detail {

/// How every backend runs a loop or a branch. The workspace holds two counters, the body's arena, and a fixed place for
/// each slice and each next carry.
class ControlKernel {
 public:
  /// The address of each input and each output of a body.
  struct Frame {
    std::vector<std::byte*> inputs{};
    std::vector<std::byte*> outputs{};
  };

  explicit ControlKernel(const Kernel& kernel) : kernel_(&kernel), op_(kernel.op->as<Control>()) {
    for (const std::shared_ptr<Plan>& body : kernel.bodies)
      workspace_ = std::max(workspace_, body->schedule.arena_bytes);
    workspace_ = arena_offset + round_up(workspace_, buffer_alignment);
    const Signature types = kernel.signature();
    for (std::size_t i = 0; i < kernel.operands.size(); ++i) {
      const bool is_input = i < inputs();
      const TensorType& type = is_input ? types.inputs[i] : types.results[i - inputs()];
      const bool is_stack = !is_branch() && (is_input ? is_sliced(i) : i - inputs() >= op_->carries);
      bytes_.push_back((is_stack ? slice_type(type) : type).bytes());
      places_.push_back(workspace_);
      if (is_stack || (!is_input && !is_branch())) workspace_ += round_up(bytes_.back(), buffer_alignment);
    }
  }

  [[nodiscard]] const Control& op() const { return *op_; }
  [[nodiscard]] const Plan& body(std::size_t which = 0) const { return *kernel_->bodies[which]; }
  [[nodiscard]] bool is_branch() const { return op_->kind == Control::Kind::branch; }
  [[nodiscard]] bool is_sliced(std::size_t input) const {
    return input >= op_->carries && input < op_->carries + op_->sliced;
  }
  [[nodiscard]] std::size_t inputs() const { return kernel_->input_count; }
  [[nodiscard]] std::size_t results() const { return kernel_->operands.size() - inputs(); }
  [[nodiscard]] std::int64_t workspace() const { return workspace_; }

  // Operands are counted through the inputs and on through the results.
  [[nodiscard]] std::byte* whole(const Arguments& at, std::size_t operand) const {
    return at.buffers[kernel_->operands[operand].argument];
  }
  [[nodiscard]] std::byte* fixed_place(const Arguments& at, std::size_t operand) const {
    return at.workspace + places_[operand];
  }
  /// The bytes of an operand that one iteration reads or writes.
  [[nodiscard]] std::int64_t bytes(std::size_t operand) const { return bytes_[operand]; }

  [[nodiscard]] Frame whole_frame(const Arguments& at) const {
    Frame frame;
    for (std::size_t i = 0; i < kernel_->operands.size(); ++i)
      (i < inputs() ? frame.inputs : frame.outputs).push_back(whole(at, i));
    return frame;
  }

  /// The arguments of each step of a body.
  [[nodiscard]] std::vector<Arguments> bind(std::size_t which, const Frame& frame, const Arguments& at) const {
    const Plan& plan = body(which);
    std::vector<std::byte*> externals(plan.tasks.buffers.size());
    for (const External& external : plan.externals) {
      externals[external.buffer] =
          (external.kind == External::Kind::input ? frame.inputs : frame.outputs)[external.position];
    }
    return bind_arguments(plan, at.workspace + arena_offset, externals);
  }

  /// Steps through it from the host, with each step's operands where they lie in their stacks. The device has
  /// `copy(to, from, bytes)`, `fetch(to, from, bytes)`, which waits, and `run(body, arguments)`.
  template <class Device>
    requires requires(const Device& device, std::byte* at) { device.fetch(at, at, 1); }
  void drive(const Arguments& at, const Device& device) const {
    const auto fetch = [&]<std::integral T>(const std::byte* from, T value) {
      device.fetch(&value, from, sizeof value);
      return value;
    };
    Frame frame = whole_frame(at);
    if (is_branch()) {
      const std::size_t side = fetch(frame.inputs[0], std::uint8_t{}) != 0 ? 0 : 1;
      return device.run(side, bind(side, frame, at));
    }
    const std::int64_t steps =
        op_->kind == Control::Kind::counted ? fetch(frame.inputs.back(), std::int32_t{}) : op_->length.value();
    for (std::int64_t done = 0; done < steps; ++done) {
      if (op_->kind == Control::Kind::until && fetch(frame.inputs[0], std::uint8_t{}) == 0) break;
      const std::int64_t index = op_->reverse ? steps - 1 - done : done;
      aim(frame, at, index, steps - 1 - done);
      for (std::size_t i = op_->carries; i < op_->carries + op_->sliced; ++i)
        move(device, frame.inputs[i], slice(at, i, index), i);
      for (const auto& [stack, carry] : body().histories)
        move(device, slice(at, inputs() + stack, index), frame.inputs[carry], carry);
      device.run(0, bind(0, frame, at));
      for (std::size_t i = op_->carries; i < results(); ++i) {
        if (!body().histories.contains(i)) move(device, slice(at, inputs() + i, index), frame.outputs[i], inputs() + i);
      }
      std::copy_n(frame.outputs.begin(), op_->carries, frame.inputs.begin());
    }
    for (std::size_t i = 0; i < op_->carries; ++i) move(device, whole(at, inputs() + i), frame.inputs[i], i);
  }

 private:
  static constexpr std::int64_t arena_offset = buffer_alignment;

  [[nodiscard]] std::byte* slice(const Arguments& at, std::size_t operand, std::int64_t index) const {
    return whole(at, operand) + index * bytes_[operand];
  }
  [[nodiscard]] bool slices_are_aligned(std::size_t operand) const { return bytes_[operand] % buffer_alignment == 0; }

  template <class Device>
    requires requires(const Device& device, std::byte* at) { device.copy(at, at, 1); }
  void move(const Device& device, std::byte* to, const std::byte* from, std::size_t operand) const {
    if (to != from) device.copy(to, from, bytes_[operand]);
  }

  /// An iteration writes its carry into the stack of saved carries, if there is one. Otherwise the carry is
  /// double-buffered, so that the last iteration writes the loop's result.
  void aim(Frame& frame, const Arguments& at, std::int64_t index, std::int64_t steps_left) const {
    for (std::size_t i = op_->carries; i < kernel_->operands.size(); ++i) {
      if (i < inputs() ? !is_sliced(i) : i - inputs() < op_->carries) continue;
      (i < inputs() ? frame.inputs[i] : frame.outputs[i - inputs()]) =
          slices_are_aligned(i) ? slice(at, i, index) : fixed_place(at, i);
    }
    for (std::size_t i = 0; i < op_->carries; ++i)
      frame.outputs[i] = steps_left % 2 == 0 ? whole(at, inputs() + i) : fixed_place(at, inputs() + i);
    for (const auto& [stack, carry] : body().histories) {
      if (steps_left > 0 && slices_are_aligned(carry))
        frame.outputs[carry] = slice(at, inputs() + stack, index + (op_->reverse ? -1 : 1));
    }
  }

  const Kernel* kernel_;
  const Control* op_;
  std::int64_t workspace_ = 0;
  Sizes bytes_;
  Sizes places_;
};

}  // namespace tsched::detail

#pragma once

// The op that owns nested graphs. A body's inputs and outputs are known by their positions, and it has no state.

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tsched/graph/graph.hpp"

namespace tsched::detail {

using Body = std::shared_ptr<const Graph>;

/// A loop or a branch.
///
/// A loop's inputs are its carries, tensors that it slices along their first axis, and invariants. Its body takes the
/// same, with one slice of each sliced tensor, and gives the next carries and then slices, which the loop stacks.
/// A branch's first input picks the first body or the second, and either takes all the inputs.
struct Control {
  enum class Kind : std::uint8_t {
    scan,     ///< `length` steps
    until,    ///< at most `length` steps, while carry 0 is true; carry 1 counts them
    counted,  ///< as many steps as its last input says
    branch,
  };

  /// Whether a pass made it from another.
  enum class Derived : std::uint8_t {
    no,
    chunk,     ///< the outer or the inner loop of a checkpointed scan
    gradient,  ///< another's gradient
  };

  std::string_view name;
  Kind kind = Kind::scan;
  std::vector<Body> bodies{};
  std::size_t carries = 0;
  std::size_t sliced = 0;
  Extent length = 0;
  /// From the last slice to the first.
  bool reverse = false;
  /// Every step gets nodes of its own in the CUDA graph.
  bool unroll = false;
  /// Checkpointing: backward keeps the carries of every so many steps, and runs the rest again. 0 lets the budget say.
  std::int64_t keep_every = 0;
  Derived derived = Derived::no;
  /// Differentiating a loop adds outputs to its body, for what backward needs. This is then the body as it was written.
  Body source{};
  /// It has a side effect if a body does, and on the same channel. `add_control` sets this.
  Traits traits{};

  /// The length of a `while_loop` with no stated limit.
  static constexpr std::int64_t endless = INT32_MAX;

  /// The differentiate pass has the rule, since it partitions the body.
  static Values gradient(const Backward& /*backward*/) { fail("a nested graph cannot be differentiated here"); }
};

[[nodiscard]] inline TensorType slice_type(TensorType stack) {
  stack.shape.erase(stack.shape.begin());
  return stack;
}

[[nodiscard]] inline TensorType stack_type(TensorType slice, Extent length) {
  slice.shape.insert(slice.shape.begin(), length);
  return slice;
}

/// Makes a body, an input and an output at a time.
class BodyBuilder {
 public:
  explicit BodyBuilder(Mode mode) : graph_(mode) {}

  [[nodiscard]] Graph& graph() { return graph_; }
  [[nodiscard]] const Values& outputs() const { return outputs_; }

  Value input(const TensorType& type, ReadInput how = {}) {
    how.position = inputs_++;
    how.key = cat(how.position);
    return data_of(graph_).declare(how, type, {});
  }

  void output(Value x) { outputs_.push_back(x); }

  [[nodiscard]] Graph finish() && {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Inheriting inheriting(data_of(graph_), producer_of(outputs_[i]).origin);
      data_of(graph_).inherited->policy = Policy::automatic;
      data_of(graph_).define(WriteOutput{cat(i), i}, outputs_[i], {});
    }
    return std::move(graph_);
  }

  [[nodiscard]] Body share() && { return std::make_shared<const Graph>(std::move(*this).finish()); }

 private:
  Graph graph_;
  std::size_t inputs_ = 0;
  Values outputs_;
};

[[nodiscard]] inline Traits effects_in(const Control& op) {
  const Node* first = nullptr;
  for (const Body& body : op.bodies) {
    for (const Node& node : data_of(*body).nodes) {
      if (!node.op.has_side_effect()) continue;
      if (first == nullptr) first = &node;
      if (node.op.traits().channel != first->op.traits().channel)
        fail(first->origin, " and ", node.origin, " are in one ", op.name, ", so their side effects need one channel");
    }
  }
  return first == nullptr ? Traits{} : Traits{.side_effect = true, .channel = first->op.traits().channel};
}

/// Adds a loop or a branch to the graph of its inputs. It reads those very values, even if they have been overwritten.
inline Values add_control(Control op, const Values& inputs, Site site = {}) {
  op.traits = effects_in(op);
  const GraphData& body = data_of(*op.bodies[0]);
  std::vector<TensorType> types;
  for (const Node& node : body.nodes) {
    const auto* output = node.op.as<WriteOutput>();
    if (output == nullptr) continue;
    const std::size_t position = output->position;
    const TensorType& type = body.type(node.inputs[0]);
    types.resize(std::max(types.size(), position + 1));
    types[position] = op.kind == Control::Kind::branch || position < op.carries ? type : stack_type(type, op.length);
  }
  return data_of(inputs.at(0).graph()).append(std::move(op), inputs, types, site);
}

}  // namespace tsched::detail

#pragma once

// How a user's pass reads a graph, and makes another from it.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tsched/extend/rules.hpp"

namespace tsched {

class OpView;
class NodeView;

namespace detail {

[[nodiscard]] inline const Op& op_of(const OpView& op);
[[nodiscard]] inline const Origin& origin_of(const NodeView& node);
[[nodiscard]] inline NodeView with_op(NodeView node, Op op);

template <Operation... Keyed>
[[nodiscard]] std::string key_in(const Op& op) {
  std::string key;
  static_cast<void>(((op.as<Keyed>() != nullptr && (key = op.as<Keyed>()->key, true)) || ...));
  return key;
}

[[nodiscard]] inline std::string key_of(const Op& op) {
  return key_in<ReadInput, ReadState, WriteInput, WriteState, WriteOutput, op::Save, op::Restore>(op);
}

}  // namespace detail

/// What a pass may ask of a node's op.
class OpView {
 public:
  [[nodiscard]] std::string_view name() const { return op_.name(); }
  /// The op, if it is a T: one of `tsched::op`, or your own. Otherwise null.
  template <Operation T>
  [[nodiscard]] const T* as() const {
    return op_.as<T>();
  }

  /// A reshape, transpose, slice or broadcast, which has no bytes of its own.
  [[nodiscard]] bool is_view() const { return op_.is_view(); }
  [[nodiscard]] bool is_pointwise() const { return op_.is_pointwise(); }
  [[nodiscard]] bool is_reduction() const { return op_.is_reduction(); }
  /// It gives each element by a formula, as views, pointwise ops, constants and pooling do.
  [[nodiscard]] bool has_formula() const { return op_.has_formula(); }
  [[nodiscard]] bool has_launch() const { return op_.has_launch(); }
  [[nodiscard]] bool has_side_effect() const { return op_.has_side_effect(); }

 private:
  friend class NodeView;
  friend NodeView detail::with_op(NodeView node, detail::Op op);
  friend const detail::Op& detail::op_of(const OpView& op);

  explicit OpView(detail::Op op) : op_(std::move(op)) {}

  detail::Op op_;
};

/// One node of a graph.
class NodeView {
 public:
  OpView op;
  Values inputs;
  Values results;
  /// The user's line, and the op written there.
  Site site;
  std::string_view written_as;
  /// The name of the input, output, state or saved value that it reads or writes, if it does.
  std::string key;
  /// It is part of backward or of the update.
  bool backward = false;
  /// It follows from a gradient that was asked for.
  bool update = false;
  /// For a pass that `measures`: the time of the kernels made for it. A fused kernel's time is shared among the nodes
  /// whose results it computes once, so a node that is repeated inside its readers has 0.
  std::optional<double> microseconds;

  /// Adds the same op, with its line and tags, to the call's graph and on the call's inputs.
  Values repeat(const Call& call) const {
    detail::GraphData& data = detail::data_of(call.graph);
    const detail::Inheriting inheriting(data, origin_);
    return detail::add_again(data, op.op_, call.inputs, call.results, site);
  }

  /// The same, for results of the same types.
  Values repeat(Graph& graph, const Values& operands) const {
    Call call{graph, operands, {}};
    for (const Value& result : results) call.results.push_back(result.type());
    return repeat(call);
  }

 private:
  friend struct detail::Internal;
  friend const detail::Origin& detail::origin_of(const NodeView& node);

  NodeView(const detail::GraphData& data, const detail::Node& node)
      : op(node.op),
        inputs(data.values(node.inputs)),
        results(data.values(node.results)),
        site(node.origin.site),
        written_as(node.origin.op),
        key(detail::key_of(node.op)),
        backward(node.origin.phase != detail::Phase::forward),
        update(node.origin.phase == detail::Phase::update),
        microseconds(node.origin.microseconds < 0 ? std::nullopt : std::optional<double>(node.origin.microseconds)),
        origin_(node.origin) {}

  detail::Origin origin_;
};

inline const detail::Op& detail::op_of(const OpView& op) { return op.op_; }
inline const detail::Origin& detail::origin_of(const NodeView& node) { return node.origin_; }

inline NodeView detail::with_op(NodeView node, Op op) {
  node.op = OpView(std::move(op));
  return node;
}

/// For a pass that puts nodes in an order of its own, with `NodeView::repeat`.
[[nodiscard]] inline Graph empty_like(const Graph& graph) { return detail::Rebuild(graph).finish(); }

/// Each after those that it reads.
[[nodiscard]] inline std::vector<NodeView> nodes(const Graph& graph) {
  const detail::GraphData& data = detail::data_of(graph);
  std::vector<NodeView> views;
  for (const detail::Node& node : data.nodes) views.push_back(detail::Internal::make<NodeView>(data, node));
  return views;
}

/// Makes a new graph node by node. `replace` is shown the old node and, in the call, its inputs in the new graph. It
/// returns what stands for the node's results, or nothing to keep it.
[[nodiscard]] inline Graph transform(
    const Graph& graph, const std::function<std::optional<Values>(const NodeView&, const Call&)>& replace) {
  const detail::GraphData& data = detail::data_of(graph);
  detail::Rebuild rebuild(graph);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const auto expand = [&](const detail::Op&, const Call& call) {
      return replace(detail::Internal::make<NodeView>(data, data.nodes[i]), call);
    };
    if (!detail::replace(data, i, rebuild, expand)) rebuild.keep(i);
  }
  return std::move(rebuild).finish();
}

/// For a pass on the forward graph: keeps x for backward.
inline void save_for_backward(const std::string& key, Value x) {
  detail::data_of(x.graph()).add(op::Save{key}, {x}, {}, {});
}

/// For a pass on the backward graph: what forward saved.
[[nodiscard]] inline Value restore_from_forward(Graph& graph, const std::string& key, const TensorType& type) {
  return detail::emit(graph, op::Restore{key}, type);
}

}  // namespace tsched

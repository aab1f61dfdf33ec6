#pragma once

// How a user's pass reads a graph, and makes another from it.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/extend/rules.hpp"

namespace tsched {

class OpView;
class NodeView;

namespace detail {

struct Node;
struct Origin;

[[nodiscard]] inline const Op& op_of(const OpView& op);
[[nodiscard]] inline const Origin& origin_of(const NodeView& node);
[[nodiscard]] inline NodeView with_op(NodeView node, Op op);

[[nodiscard]] TSCHED_API std::string key_of(const Op& op);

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
  TSCHED_API Values repeat(const Call& call) const;

  /// The same, for results of the same types.
  TSCHED_API Values repeat(Graph& graph, const Values& operands) const;

 private:
  friend struct detail::Internal;
  friend const detail::Origin& detail::origin_of(const NodeView& node);

  TSCHED_API NodeView(const detail::GraphData& data, const detail::Node& node);

  std::shared_ptr<const detail::Origin> origin_;
};

inline const detail::Op& detail::op_of(const OpView& op) { return op.op_; }
inline const detail::Origin& detail::origin_of(const NodeView& node) { return *node.origin_; }

inline NodeView detail::with_op(NodeView node, Op op) {
  node.op = OpView(std::move(op));
  return node;
}

/// For a pass that puts nodes in an order of its own, with `NodeView::repeat`.
[[nodiscard]] TSCHED_API Graph empty_like(const Graph& graph);

/// Each after those that it reads.
[[nodiscard]] TSCHED_API std::vector<NodeView> nodes(const Graph& graph);

/// Makes a new graph node by node. `replace` is shown the old node and, in the call, its inputs in the new graph. It
/// returns what stands for the node's results, or nothing to keep it.
[[nodiscard]] TSCHED_API Graph
transform(const Graph& graph, const std::function<std::optional<Values>(const NodeView&, const Call&)>& replace);

/// For a pass on the forward graph: keeps x for backward.
TSCHED_API void save_for_backward(const std::string& key, Value x);

/// For a pass on the backward graph: what forward saved.
[[nodiscard]] TSCHED_API Value restore_from_forward(Graph& graph, const std::string& key, const TensorType& type);

}  // namespace tsched

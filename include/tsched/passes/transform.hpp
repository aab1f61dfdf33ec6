#pragma once

// How a user's pass reads a graph, and makes another from it.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tsched/passes/rules.hpp"

namespace tsched {

/// One node of a graph.
struct NodeView {
  Op op;
  Values inputs;
  Values results;
  /// The user's line, and the op written there.
  Site site;
  std::string_view written_as;
  /// The name of the input, output, state or saved value that it reads or writes, if it does.
  std::string key;
  /// It computes a gradient or follows from one, and it follows from one.
  bool backward = false;
  bool update = false;
  /// For a pass that `measures`: the time of the kernels made for it. A fused kernel's time is shared among the nodes
  /// whose results it computes once, so a node that is repeated inside its readers has 0.
  std::optional<double> microseconds;

  detail::Origin origin;

  /// Adds the same op, with its line and tags, to the call's graph and on the call's inputs.
  Values repeat(const Call& call) const {
    detail::GraphData& data = detail::data_of(call.graph);
    const detail::Inheriting inheriting(data, origin);
    return detail::add_again(data, op, call.inputs, call.results, site);
  }

  /// The same, for results of the same types.
  Values repeat(Graph& graph, const Values& operands) const {
    Call call{graph, operands, {}};
    for (const Value& result : results) call.results.push_back(result.type());
    return repeat(call);
  }
};

/// For a pass that puts nodes in an order of its own, with `NodeView::repeat`.
[[nodiscard]] inline Graph empty_like(const Graph& graph) { return detail::Rebuild(graph).finish(); }

namespace detail {

template <Operation... Keyed>
[[nodiscard]] std::string key_in(const Op& op) {
  std::string key;
  static_cast<void>(((op.as<Keyed>() != nullptr && (key = op.as<Keyed>()->key, true)) || ...));
  return key;
}

[[nodiscard]] inline NodeView view_of(const GraphData& data, const Node& node) {
  const Origin& origin = node.origin;
  return {node.op,
          data.values(node.inputs),
          data.values(node.results),
          origin.site,
          origin.op,
          key_in<ReadInput, ReadState, WriteInput, WriteState, WriteOutput, op::Save, op::Restore>(node.op),
          origin.phase != Phase::forward,
          origin.phase == Phase::update,
          origin.microseconds < 0 ? std::nullopt : std::optional<double>(origin.microseconds),
          origin};
}

}  // namespace detail

/// Each after those that it reads.
[[nodiscard]] inline std::vector<NodeView> nodes(const Graph& graph) {
  const detail::GraphData& data = detail::data_of(graph);
  std::vector<NodeView> views;
  for (const detail::Node& node : data.nodes) views.push_back(detail::view_of(data, node));
  return views;
}

/// Makes a new graph node by node. `replace` is shown the old node and, in the call, its inputs in the new graph. It
/// returns what stands for the node's results, or nothing to keep it.
[[nodiscard]] inline Graph transform(
    const Graph& graph, const std::function<std::optional<Values>(const NodeView&, const Call&)>& replace) {
  const detail::GraphData& data = detail::data_of(graph);
  detail::Rebuild rebuild(graph);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const auto expand = [&](const Op&, const Call& call) {
      return replace(detail::view_of(data, data.nodes[i]), call);
    };
    if (!detail::replace(data, i, rebuild, expand)) rebuild.keep(i);
  }
  return std::move(rebuild).finish();
}

/// For a pass on the forward graph: keeps x for backward.
inline void save(const std::string& key, Value x) { detail::data_of(x.graph()).add(op::Save{key}, {x}, {}, {}); }

/// For a pass on the backward graph: what forward saved.
[[nodiscard]] inline Value restore(Graph& graph, const std::string& key, const TensorType& type) {
  return detail::emit(graph, op::Restore{key}, type);
}

}  // namespace tsched

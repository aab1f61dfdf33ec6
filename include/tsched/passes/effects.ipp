#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "tsched/graph/control.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/broadcast.hpp"
#include "tsched/passes/effects.hpp"

namespace tsched::detail {

TSCHED_API Graph chain_effects(Graph graph) {
  const GraphData& data = data_of(graph);
  if (std::ranges::none_of(data.nodes, [](const Node& node) { return node.op.has_side_effect(); })) return graph;
  Rebuild rebuild(graph);
  std::map<std::string_view, Value> tokens;
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    if (!node.op.has_side_effect()) {
      rebuild.keep(i);
      continue;
    }
    Origin origin = node.origin;
    // Backward repeats a checkpointed scan's chunks without their side effects.
    const auto* loop = node.op.as<Control>();
    const bool is_chunk = loop != nullptr && loop->derived == Control::Derived::chunk;
    if (origin.policy == Policy::must_recompute && !is_chunk)
      fail(origin, ": it has a side effect, and cannot be recomputed");
    origin.policy = Policy::must_save;
    Values inputs = rebuild.inputs(i);
    Value& token = tokens[node.op.traits().channel];
    if (token) inputs.push_back(token);
    std::vector<TensorType> types = data.types(node.results);
    types.push_back({DType::u8});
    Values results = rebuild.copy(i, inputs, origin, types);
    token = results.back();
    results.pop_back();
    rebuild.map(i, results);
  }
  return std::move(rebuild).finish();
}

TSCHED_API std::size_t own_inputs(const GraphData& data, const Node& node) {
  if (!node.op.has_side_effect() || node.inputs.empty()) return node.inputs.size();
  const Node& earlier = data.producer(node.inputs.back());
  return node.inputs.size() - (earlier.op.has_side_effect() && earlier.results.back() == node.inputs.back() ? 1 : 0);
}

TSCHED_API std::size_t own_results(const Node& node) {
  return node.results.size() - (node.op.has_side_effect() ? 1 : 0);
}

TSCHED_API Graph unchain_effects(const Graph& graph) {
  const GraphData& data = data_of(graph);
  Rebuild rebuild(graph);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    Values inputs = rebuild.inputs(i);
    std::vector<TensorType> types = data.types(node.results);
    inputs.resize(own_inputs(data, node));
    types.resize(own_results(node));
    rebuild.map(i, rebuild.copy(i, inputs, node.origin, types));
  }
  return std::move(rebuild).finish();
}

}  // namespace tsched::detail

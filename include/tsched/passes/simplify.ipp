#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "tsched/core/hash.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/passes/simplify.hpp"

namespace tsched::detail {

TSCHED_API Graph remove_dead_nodes(const Graph& graph) {
  const GraphData& data = data_of(graph);
  std::vector<bool> live(data.nodes.size());
  for (std::size_t i = data.nodes.size(); i-- > 0;) {
    const Node& node = data.nodes[i];
    live[i] = live[i] || node.is_effect() || node.is_source() || node.op.has_side_effect();
    if (!live[i]) continue;
    for (const ValueId input : data.nodes[i].inputs) live[data.entries[input].node] = true;
  }
  Rebuild rebuild(graph);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    if (live[i]) rebuild.keep(i);
  }
  return std::move(rebuild).finish();
}

TSCHED_API Graph merge_equal_nodes(const Graph& graph) {
  // Ops can be compared but not hashed, so nodes that differ only in their op's fields, such as constants, share a
  // bucket. It keeps the most recently used.
  constexpr std::size_t most_candidates = 128;
  const GraphData& data = data_of(graph);
  Rebuild rebuild(graph);
  GraphData& merged = rebuild.to();
  std::unordered_map<std::uint64_t, std::vector<std::size_t>> buckets;
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    if (node.is_source() || node.is_effect() || node.op.has_side_effect()) {
      rebuild.keep(i);
      continue;
    }
    std::vector<ValueId> inputs;
    std::uint64_t hash = hash_text(node.op.name(), data.type(node.results[0]).elements());
    for (const ValueId input : node.inputs) hash = mix(hash, inputs.emplace_back(rebuild[input].id()));
    std::vector<std::size_t>& bucket = buckets[hash];
    if (bucket.size() > most_candidates) bucket.erase(bucket.begin());
    const auto twin = std::ranges::find_if(bucket, [&](std::size_t candidate) {
      const Node& other = merged.nodes[candidate];
      return other.inputs == inputs && other.op.same_as(node.op) &&
             merged.types(other.results) == data.types(node.results);
    });
    if (twin == bucket.end()) {
      bucket.push_back(merged.nodes.size());
      rebuild.keep(i);
      continue;
    }
    // Backward nodes only inherit their policy, and views and constants are never saved.
    Node& first = merged.nodes[*twin];
    std::rotate(twin, twin + 1, bucket.end());
    if (node.origin.phase == Phase::forward && !inputs.empty() && !node.op.is_view()) {
      first.origin.policy = reconcile(first.origin, node.origin);
    }
    rebuild.map(i, merged.values(first.results));
  }
  return std::move(rebuild).finish();
}

TSCHED_API Graph simplify(const Graph& graph) { return merge_equal_nodes(remove_dead_nodes(graph)); }

}  // namespace tsched::detail

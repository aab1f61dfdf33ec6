#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tsched/core/hash.hpp"
#include "tsched/graph/keep_only.hpp"
#include "tsched/passes/simplify.hpp"

namespace tsched::detail {

TSCHED_API Graph remove_dead_nodes(Graph graph) {
  const GraphData& data = data_of(graph);
  std::vector<bool> live(data.nodes.size());
  for (std::size_t i = data.nodes.size(); i-- > 0;) {
    const Node& node = data.nodes[i];
    live[i] = live[i] || node.is_effect() || node.is_source() || node.op.has_side_effect();
    if (!live[i]) continue;
    for (const ValueId input : data.nodes[i].inputs) live[data.entries[input].node] = true;
  }
  keep_only(graph, live);
  return graph;
}

TSCHED_API Graph merge_equal_nodes(Graph graph) {
  // Ops can be compared but not hashed, so nodes that differ only in their op's fields, such as constants, share a
  // bucket. It keeps the most recently used.
  constexpr std::size_t most_candidates = 128;
  GraphData& data = data_of(graph);
  std::vector<bool> stays(data.nodes.size(), true);
  std::vector<ValueId> stand_in(data.entries.size());
  std::iota(stand_in.begin(), stand_in.end(), 0);
  std::unordered_map<std::uint64_t, std::vector<std::size_t>> buckets(data.nodes.size());
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    Node& node = data.nodes[i];
    for (ValueId& input : node.inputs) input = stand_in[input];
    if (node.is_source() || node.is_effect() || node.op.has_side_effect()) continue;
    std::uint64_t hash = hash_text(node.op.name(), data.type(node.results[0]).elements());
    for (const ValueId input : node.inputs) hash = mix(hash, input);
    std::vector<std::size_t>& bucket = buckets[hash];
    if (bucket.size() > most_candidates) bucket.erase(bucket.begin());
    const auto twin = std::ranges::find_if(bucket, [&](std::size_t candidate) {
      const Node& other = data.nodes[candidate];
      return other.inputs == node.inputs && other.op.same_as(node.op) &&
             data.types(other.results) == data.types(node.results);
    });
    if (twin == bucket.end()) {
      bucket.push_back(i);
      continue;
    }
    // Backward nodes only inherit their policy, and views and constants are never saved.
    Node& first = data.nodes[*twin];
    std::rotate(twin, twin + 1, bucket.end());
    if (node.origin.phase == Phase::forward && !node.inputs.empty() && !node.op.is_view()) {
      first.origin.policy = reconcile(first.origin, node.origin);
    }
    for (std::size_t k = 0; k < node.results.size(); ++k) stand_in[node.results[k]] = first.results[k];
    stays[i] = false;
  }
  keep_only(graph, stays);
  return graph;
}

TSCHED_API Graph simplify(Graph graph) { return merge_equal_nodes(remove_dead_nodes(std::move(graph))); }

}  // namespace tsched::detail

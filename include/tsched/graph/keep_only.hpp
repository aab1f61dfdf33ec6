#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Removes nodes in place, which costs far less than a `Rebuild` of the rest. No node that stays may read one that
/// goes. Nodes and values are numbered anew, so all handles to them become invalid.
inline void keep_only(Graph& graph, const std::vector<bool>& stays) {
  GraphData& data = data_of(graph);
  std::vector<std::size_t> new_index(data.nodes.size());
  std::vector<ValueId> new_id(data.entries.size());
  std::vector<Node> nodes;
  std::vector<ValueTable::Entry> entries;
  nodes.reserve(data.nodes.size());
  entries.reserve(data.entries.size());
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    if (!stays[i]) continue;
    new_index[i] = nodes.size();
    Node& node = nodes.emplace_back(std::move(data.nodes[i]));
    for (ValueId& input : node.inputs) input = new_id[input];
    for (ValueId& result : node.results) {
      new_id[result] = static_cast<ValueId>(entries.size());
      entries.push_back({std::move(data.entries[result].type), new_index[i]});
      result = new_id[result];
    }
  }
  data.nodes = std::move(nodes);
  data.entries = std::move(entries);
  std::erase_if(data.named, [&](const auto& entry) { return !stays[entry.second]; });
  for (auto& [title, index] : data.named) index = new_index[index];
  data.overwritten.clear();
}

}  // namespace tsched::detail

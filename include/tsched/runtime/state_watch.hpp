#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tsched/ops/gradient.hpp"
#include "tsched/runtime/variant.hpp"

namespace tsched::detail {

/// The backward of a split step reads state where it lies. This notices if that has changed since forward.
class StateWatch {
 public:
  /// Watches the state that the graph's differentiated losses depend on.
  void watch(const Graph& graph, StateStore& store) {
    store.notes_runs = true;
    const GraphData& data = data_of(graph);
    std::vector<bool> is_under(data.nodes.size());
    for (std::size_t i = data.nodes.size(); i-- > 0;) {
      const Node& node = data.nodes[i];
      if (node.op.as<Gradient>() != nullptr) is_under[data.entries[node.inputs[0]].node] = true;
      if (!is_under[i]) continue;
      for (const ValueId input : node.inputs) is_under[data.entries[input].node] = true;
      if (const auto* read = node.op.as<ReadState>()) keys_.push_back(read->key);
    }
  }

  /// Every program on the state reports its runs, split or not.
  void note_run(const Variant& variant, Half half, StateStore& store) {
    if (!store.notes_runs) return;
    last_run_ = ++store.clock;
    for (StateStore::Entry* entry : variant.assigned[half]) entry->changed = last_run_;
  }

  /// What forward itself assigns to may change, since backward has the old values.
  void check_unchanged(const Variant& variant, const StateStore& store) const {
    for (const std::string& key : store.clock == last_run_ ? std::span<const std::string>() : keys_) {
      const auto entry = store.entries.find(key);
      if (entry != store.entries.end() && entry->second.changed > last_run_ &&
          std::ranges::count(variant.assigned.forward, &entry->second) == 0) {
        fail("'", key, "' has changed since forward, so backward would give wrong gradients; call forward again");
      }
    }
  }

 private:
  std::vector<std::string> keys_;
  /// By the state's clock.
  std::uint64_t last_run_ = 0;
};

}  // namespace tsched::detail

#pragma once

// What sharding must know of optimizers that sum their gradients over several runs.

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tsched/dist/reading.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/ranks.hpp"

namespace tsched::detail::dist {

/// One for each optimizer that accumulates.
[[nodiscard]] inline std::vector<Accumulation> accumulations_in(const Graph& graph) {
  std::vector<Accumulation> found;
  for (const NodeView& node : nodes(graph)) {
    const auto* mark = node.op.as<Accumulated>();
    if (mark != nullptr && std::ranges::count(found, mark->over.counter, &Accumulation::counter) == 0)
      found.push_back(mark->over);
  }
  return found;
}

/// The keys of the slots in which gradients are summed.
[[nodiscard]] inline std::set<std::string> sums_in(const Graph& graph) {
  std::set<std::string> keys;
  for (const NodeView& node : nodes(graph)) {
    if (const auto* mark = node.op.as<Accumulated>()) keys.insert(mark->slot);
  }
  return keys;
}

/// All that goes into those slots, back to the gradients. What only selects, as a fault's flag does, is no term.
[[nodiscard]] inline ValueSet terms_of(const std::set<std::string>& sums, const std::vector<NodeView>& all) {
  ValueSet terms;
  for (std::size_t i = all.size(); i-- > 0;) {
    const NodeView& node = all[i];
    if (!sums.contains(node.key) && (node.op.as<Gradient>() != nullptr || !terms.has_any(node.results))) continue;
    for (const Value& x : node.inputs) {
      if (is_real(x.dtype())) terms.add(x);
    }
  }
  return terms;
}

/// The graph of a run that only accumulates, which needs none of the update's transfers.
[[nodiscard]] inline Graph without_update(const Graph& graph) {
  ValueSet waits;
  return transform(graph, [&](const NodeView& node, const Call&) -> std::optional<Values> {
    if (node.op.as<Accumulated>() == nullptr && !waits.has_any(node.inputs)) return std::nullopt;
    waits.add(node.results);
    return node.op.as<WriteState>() != nullptr ? std::optional(Values{}) : std::nullopt;
  });
}

}  // namespace tsched::detail::dist

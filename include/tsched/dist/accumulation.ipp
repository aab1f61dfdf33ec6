#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tsched/dist/accumulation.hpp"
#include "tsched/dist/reading.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/ranks.hpp"

namespace tsched::detail::dist {

TSCHED_API std::vector<Accumulation> accumulations_in(const Graph& graph) {
  std::vector<Accumulation> found;
  for (const NodeView& node : nodes(graph)) {
    const auto* mark = node.op.as<Accumulated>();
    if (mark != nullptr && std::ranges::count(found, mark->over.counter, &Accumulation::counter) == 0)
      found.push_back(mark->over);
  }
  return found;
}

TSCHED_API std::set<std::string> sums_in(const Graph& graph) {
  std::set<std::string> keys;
  for (const NodeView& node : nodes(graph)) {
    if (const auto* mark = node.op.as<Accumulated>()) keys.insert(mark->slot);
  }
  return keys;
}

TSCHED_API Graph without_update(const Graph& graph) {
  ValueSet waits;
  return transform(graph, [&](const NodeView& node, const Call&) -> std::optional<Values> {
    if (node.op.as<Accumulated>() == nullptr && !waits.has_any(node.inputs)) return std::nullopt;
    waits.add(node.results);
    return node.op.as<WriteState>() != nullptr ? std::optional(Values{}) : std::nullopt;
  });
}

}  // namespace tsched::detail::dist

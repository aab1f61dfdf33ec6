#pragma once

// What sharding must know of optimizers that sum their gradients over several runs.

#include <set>
#include <string>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail::dist {

/// One for each optimizer that accumulates.
[[nodiscard]] TSCHED_API std::vector<Accumulation> accumulations_in(const Graph& graph);

/// The keys of the slots in which gradients are summed.
[[nodiscard]] TSCHED_API std::set<std::string> sums_in(const Graph& graph);

/// The graph of a run that only accumulates, which needs none of the update's transfers.
[[nodiscard]] TSCHED_API Graph without_update(const Graph& graph);

}  // namespace tsched::detail::dist

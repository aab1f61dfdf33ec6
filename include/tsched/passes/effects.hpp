#pragma once

// While a graph is partitioned, fused and planned, each op with a side effect passes a token to the next of its
// channel, as its last input and last result. Their order is then a data dependency, which every pass keeps unasked.

#include <cstddef>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Adds the tokens. Afterwards each op with a side effect is tagged `must_save`, so that it runs once.
[[nodiscard]] TSCHED_API Graph chain_effects(Graph graph);

/// How many of a node's inputs are the op's own, in a graph whose effects are chained.
[[nodiscard]] TSCHED_API std::size_t own_inputs(const GraphData& data, const Node& node);

/// The same for a node's results.
[[nodiscard]] TSCHED_API std::size_t own_results(const Node& node);

/// Takes the tokens out again, for users' passes.
[[nodiscard]] TSCHED_API Graph unchain_effects(const Graph& graph);

}  // namespace tsched::detail

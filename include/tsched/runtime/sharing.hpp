#pragma once

// What a program must have in common with the others on its state.

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"
#include "tsched/runtime/options.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

/// Refuses an optimizer or a seed that conflicts with those of the state's other programs.
TSCHED_API void check_sharing(const Graph& graph, const Options& options);

/// A copy of the graph in which no optimizer shares a slot with one of another name. Such a slot is renamed, as from
/// "optimizer.exp_avg.w" to "optimizer.exp_avg_NAME.w".
[[nodiscard]] TSCHED_API Graph with_own_slots(const Graph& graph, const StateStore& store);

}  // namespace tsched::detail

#pragma once

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Dead code elimination: afterwards every node leads to a write or a side effect. Inputs and state stay even if
/// unused, so that binding or loading them is no error.
[[nodiscard]] TSCHED_API Graph remove_dead_nodes(Graph graph);

/// Common subexpression elimination (CSE): nodes with equal ops and the same inputs become one.
[[nodiscard]] TSCHED_API Graph merge_equal_nodes(Graph graph);

/// Dead code elimination, then CSE.
[[nodiscard]] TSCHED_API Graph simplify(Graph graph);

}  // namespace tsched::detail

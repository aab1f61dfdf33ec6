#pragma once

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Copies the views that a library cannot read as they lie, and breaks up long chains of views and wide concatenations.
/// It runs before partitioning, so that forward and backward can share the copies.
[[nodiscard]] TSCHED_API Graph place_operands(const Graph& graph);

/// Adds a `Place` wherever a value must lie in a given buffer: outputs, new state, and the parts of a large
/// concatenation of activations. After this pass, no view is ever stored.
[[nodiscard]] TSCHED_API Graph place_results(const Graph& graph);

}  // namespace tsched::detail

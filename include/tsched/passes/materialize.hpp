#pragma once

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Adds a `Place`, which is a packed copy, of each view whose layout its reader does not accept, or that would keep a
/// far larger value alive for backward. It also breaks up long chains of views and wide concatenations. Afterwards
/// every library op accepts its operands. It runs before partitioning, so that forward and backward can share the
/// copies.
[[nodiscard]] TSCHED_API Graph place_operands(const Graph& graph);

/// Adds a `Place` wherever a value must lie in a given buffer: outputs, new state, and the parts of a large
/// concatenation of activations. After this pass, no view is ever stored.
[[nodiscard]] TSCHED_API Graph place_results(const Graph& graph);

}  // namespace tsched::detail

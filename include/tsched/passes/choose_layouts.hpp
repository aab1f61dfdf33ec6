#pragma once

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Computes each op that works along any axis in the order in which its operands lie. Transposes so sink to the ops
/// that need one order, and cancel there, as do reshapes. Every op but a view keeps its origin, and every value by
/// which a gradient is asked for stays as written.
[[nodiscard]] TSCHED_API Graph choose_layouts(const Graph& graph);

}  // namespace tsched::detail

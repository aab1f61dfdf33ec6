#pragma once

#include "tsched/algo/task_graph.hpp"
#include "tsched/core/linkage.hpp"
#include "tsched/passes/decompose.hpp"

namespace tsched::detail {

/// The bytes that a layout's elements take in their buffer.
[[nodiscard]] TSCHED_API algo::Slice bytes_in(const Layout& layout, DType dtype);

/// Gives each task the tensors under its views, and notes where each view lies in them. A view that the task cannot use
/// where it lies stays an input, and is written back afterwards. So does every view of a task that is not `native`: one
/// whose operands must travel to another device.
[[nodiscard]] TSCHED_API Graph place_slices(Graph graph, const CallFilter& native);

}  // namespace tsched::detail

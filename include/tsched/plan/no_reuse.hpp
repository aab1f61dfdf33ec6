#pragma once

#include "tsched/algo/task_graph.hpp"
#include "tsched/core/linkage.hpp"

namespace tsched::detail {

/// A schedule in which no two buffers or workspaces share bytes. It ignores the budget.
[[nodiscard]] TSCHED_API algo::Schedule schedule_without_reuse(const algo::TaskGraph& graph,
                                                               algo::ScheduleOptions options);

/// Returns `shared`, or a schedule without reuse if that is small and clearly faster. Reuse across streams adds waits,
/// and among very small kernels each edge of the CUDA graph costs time.
[[nodiscard]] TSCHED_API algo::Schedule with_fewer_waits(const algo::TaskGraph& graph,
                                                         const algo::ScheduleOptions& options, algo::Schedule shared);

}  // namespace tsched::detail

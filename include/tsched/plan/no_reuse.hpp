#pragma once

#include "tsched/algo/task_graph.hpp"
#include "tsched/core/linkage.hpp"

namespace tsched::detail {

/// Plans as if memory were free, and then gives every buffer and workspace bytes of its own.
[[nodiscard]] TSCHED_API algo::Schedule schedule_without_reuse(const algo::TaskGraph& graph,
                                                               algo::ScheduleOptions options);

/// Reuse across streams adds waits, and among very small kernels each edge of the CUDA graph costs time. Where all
/// buffers together are small, they get bytes of their own if that saves enough.
[[nodiscard]] TSCHED_API algo::Schedule with_fewer_waits(const algo::TaskGraph& graph,
                                                         const algo::ScheduleOptions& options, algo::Schedule shared);

}  // namespace tsched::detail

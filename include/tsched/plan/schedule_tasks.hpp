#pragma once

#include "tsched/algo/task_graph.hpp"
#include "tsched/core/linkage.hpp"

namespace tsched::detail {

/// `algo::schedule`. The planner is slow to build, so the library's other parts call it through this.
[[nodiscard]] TSCHED_API algo::Schedule schedule_tasks(const algo::TaskGraph& graph,
                                                       const algo::ScheduleOptions& options);

}  // namespace tsched::detail

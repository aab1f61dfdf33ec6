#pragma once

#include "tsched/algo/plan/schedule.hpp"
#include "tsched/plan/schedule_tasks.hpp"

namespace tsched::detail {

TSCHED_API algo::Schedule schedule_tasks(const algo::TaskGraph& graph, const algo::ScheduleOptions& options) {
  return algo::schedule(graph, options);
}

}  // namespace tsched::detail

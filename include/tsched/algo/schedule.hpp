#pragma once

#include "tsched/algo/hoist.hpp"
#include "tsched/algo/problem.hpp"
#include "tsched/algo/spread.hpp"
#include "tsched/algo/task_graph.hpp"
#include "tsched/core/budget_error.hpp"

namespace tsched::algo {

/// Decides what runs when, on which stream, and where each buffer lies. Throws `BudgetError` if nothing found fits.
template <Schedulable G>
[[nodiscard]] Schedule schedule(const G& graph, const ScheduleOptions& options = {}) {
  namespace planning = detail::planning;
  const TaskGraph& tasks = as_task_graph(graph);
  const planning::Problem problem(tasks, options);
  const planning::SerialPlan serial(problem, planning::hoisted_order(problem));
  if (options.budget && serial.layout.bytes > *options.budget) {
    throw BudgetError(detail::cat("no plan fits ", *options.budget, " bytes"), serial.layout.bytes);
  }
  return planning::spread(serial, options);
}

}  // namespace tsched::algo

#pragma once

#include <utility>

#include "tsched/algo/plan/fit_budget.hpp"
#include "tsched/algo/plan/hoist.hpp"
#include "tsched/algo/plan/parallelize.hpp"
#include "tsched/algo/plan/problem.hpp"
#include "tsched/algo/task_graph.hpp"
#include "tsched/core/budget_error.hpp"

namespace tsched::detail::planning {

[[nodiscard]] inline algo::Schedule plan(const algo::TaskGraph& graph, const algo::ScheduleOptions& options) {
  const Problem problem(graph, options);
  const Indices order = hoisted_order(problem);
  const Fit fit = fit_budget(problem, order, options);
  Parallelizer parallelizer(fit.plan, options);
  if (fit.lower_peak) parallelizer.try_runs(Unrolled(problem, *fit.lower_peak));
  parallelizer.try_runs(fit.plan.unrolled);
  return std::move(parallelizer).best();
}

}  // namespace tsched::detail::planning

namespace tsched::algo {

/// Decides what runs when and how often, on which stream, and where each buffer lies. Throws `BudgetError` if no plan
/// is found that fits the budget.
template <Schedulable G>
[[nodiscard]] Schedule schedule(const G& graph, const ScheduleOptions& options = {}) {
  return detail::planning::plan(detail::planning::as_task_graph(graph), options);
}

}  // namespace tsched::algo

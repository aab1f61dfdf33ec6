#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "tsched/algo/verify.hpp"
#include "tsched/core/budget_error.hpp"
#include "tsched/plan/no_reuse.hpp"
#include "tsched/plan/plan.hpp"
#include "tsched/plan/schedule_tasks.hpp"
#include "tsched/runtime/options.hpp"

namespace tsched::detail {

/// A verified schedule that fits the budget, of which `fixed` bytes lie outside the arena. Throws `BudgetError`.
[[nodiscard]] inline algo::Schedule schedule_within(const Plan& plan, std::optional<std::int64_t> budget,
                                                    std::int64_t fixed, const Options& options) {
  algo::ScheduleOptions planning{.streams = *options.streams, .alignment = buffer_alignment, .effort = options.effort};
  planning.other_bytes = std::max(fixed, 16_MiB);
  // Transfers are prefetched as early as a budget allows.
  if (budget && (options.sharding.ranks || options.offload.any())) planning.max_growth = 10;
  if (budget) planning.budget = std::max<std::int64_t>(*budget - fixed, 0);
  algo::Schedule schedule;
  std::int64_t least = 0;
  try {
    schedule =
        options.reuse_memory ? schedule_tasks(plan.tasks, planning) : schedule_without_reuse(plan.tasks, planning);
    if (!budget && options.reuse_memory) schedule = with_fewer_waits(plan.tasks, planning, std::move(schedule));
    least = fixed + schedule.arena_bytes;
  } catch (const BudgetError& error) {
    least = fixed + error.least();
  }
  if (budget && least > *budget) {
    throw BudgetError(
        cat("the program does not fit in ", *budget, " bytes",
            budget == options.memory_budget ? "" : ", all that the device has free", "; the least found is ", least,
            ", of which ", fixed, " are state, inputs and outputs; ", plan.describe_largest_step()),
        least);
  }
  algo::verify(plan.tasks, schedule, planning);
  return schedule;
}

}  // namespace tsched::detail

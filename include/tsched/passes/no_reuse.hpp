#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "tsched/algo/schedule.hpp"

namespace tsched::detail {

/// Plans as if memory were free, and then gives every buffer and workspace bytes of its own.
[[nodiscard]] inline algo::Schedule schedule_without_reuse(const algo::TaskGraph& graph,
                                                           algo::ScheduleOptions options) {
  algo::TaskGraph weightless = graph;
  for (algo::Buffer& buffer : weightless.buffers) buffer.bytes = 0;
  for (algo::Task& task : weightless.tasks) {
    task.workspace = 0;
    task.in_place.clear();
  }
  options.budget.reset();
  algo::Schedule schedule = algo::schedule(weightless, options);

  const auto take = [&](std::int64_t bytes) {
    return std::exchange(schedule.arena_bytes, checked_add(schedule.arena_bytes, round_up(bytes, options.alignment)));
  };
  std::vector<std::int64_t> offsets;
  for (const algo::Buffer& buffer : graph.buffers) offsets.push_back(buffer.external ? 0 : take(buffer.bytes));
  for (algo::Step& step : schedule.steps) {
    const algo::Task& task = graph.tasks[step.task];
    for (std::size_t i = 0; i < task.reads.size(); ++i) step.reads[i] = offsets[task.reads[i]];
    for (std::size_t i = 0; i < task.writes.size(); ++i) step.writes[i] = offsets[task.writes[i]];
    step.workspace = take(task.workspace);
  }
  return schedule;
}

}  // namespace tsched::detail

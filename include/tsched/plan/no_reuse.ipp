#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "tsched/algo/plan/schedule.hpp"
#include "tsched/plan/no_reuse.hpp"

namespace tsched::detail {

TSCHED_API algo::Schedule schedule_without_reuse(const algo::TaskGraph& graph, algo::ScheduleOptions options) {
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

TSCHED_API algo::Schedule with_fewer_waits(const algo::TaskGraph& graph, const algo::ScheduleOptions& options,
                                           algo::Schedule shared) {
  constexpr double microseconds_a_wait = 0.012;
  constexpr double least_gain = 0.03;
  const auto waiting = [](const algo::Schedule& schedule) {
    double time = 0;
    for (const algo::Step& step : schedule.steps) time += microseconds_a_wait * static_cast<double>(step.waits.size());
    return time;
  };
  std::int64_t bytes = 0;
  for (const algo::Buffer& buffer : graph.buffers) bytes += buffer.external ? 0 : buffer.bytes;
  for (const algo::Task& task : graph.tasks) bytes += task.workspace;
  if (bytes > 64_MiB || waiting(shared) < least_gain * shared.makespan) return shared;
  algo::Schedule own = schedule_without_reuse(graph, options);
  return own.makespan + waiting(own) < (1 - least_gain) * (shared.makespan + waiting(shared)) ? own : shared;
}

}  // namespace tsched::detail

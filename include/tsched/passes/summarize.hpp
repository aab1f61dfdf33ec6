#pragma once

#include <algorithm>
#include <vector>

#include "tsched/passes/backend.hpp"
#include "tsched/passes/partition.hpp"
#include "tsched/passes/report.hpp"

namespace tsched::detail {

[[nodiscard]] inline std::vector<Report::Saved> describe_saved(const Graph& partitioned) {
  const GraphData& data = data_of(partitioned);
  std::vector<Report::Saved> saved;
  for (const ValueId id : saved_values(data)) {
    const Node& node = data.producer(id);
    const auto* input = node.op.as<ReadInput>();
    saved.push_back({input != nullptr ? input->key : std::string(node.origin.op), data.type(id)});
  }
  return saved;
}

inline void list_step(const Plan& plan, std::size_t index, int stream, int depth, bool backward,
                      const std::vector<KernelChoice>& choices, Report& report) {
  const algo::Task& task = plan.tasks.tasks[index];
  const Kernel& kernel = plan.kernels[index];
  report.steps.push_back({task.name, kernel.describe(), choices[kernel.number].method, stream, task.cost,
                          kernel.traffic, !kernel.op, backward, depth});
  for (const std::shared_ptr<Plan>& body : kernel.bodies) {
    for (const algo::Step& step : body->schedule.steps)
      list_step(*body, step.task, stream, depth + 1, backward, choices, report);
  }
}

/// Plays the schedule with each step taking its own time, to see how long only transfers run.
inline void describe_transfers(const Plan& plan, Report& report) {
  const std::vector<algo::Step>& steps = plan.schedule.steps;
  std::vector<double> ends;
  std::map<int, double> stream_ends;
  std::vector<std::pair<double, double>> computing;
  for (const algo::Step& step : steps) {
    double start = stream_ends[step.stream];
    for (const std::size_t wait : step.waits) start = std::max(start, ends[wait]);
    const double cost = plan.tasks.tasks[step.task].cost;
    ends.push_back(stream_ends[step.stream] = start + cost);
    const std::optional<Op>& op = plan.kernels[step.task].op;
    if (op && !op->traits().channel.empty()) {
      report.channel_microseconds[std::string(op->traits().channel)] += cost;
    } else {
      computing.emplace_back(start, start + cost);
    }
  }
  if (report.channel_microseconds.empty()) return;
  std::ranges::sort(computing);
  double busy_until = 0;
  for (const auto& [start, end] : computing) {
    report.exposed_microseconds += std::max(start - busy_until, 0.0);
    busy_until = std::max(busy_until, end);
  }
  report.exposed_microseconds += std::ranges::max(ends) - busy_until;
}

inline void describe_schedule(const Plan& plan, const std::vector<KernelChoice>& choices, Report& report) {
  std::vector<bool> has_run(plan.kernels.size());
  for (const algo::Step& step : plan.schedule.steps) {
    const algo::Task& task = plan.tasks.tasks[step.task];
    const Kernel& kernel = plan.kernels[step.task];
    list_step(plan, step.task, step.stream, 0, kernel.origin.phase == Phase::backward, choices, report);
    report.streams = std::max(report.streams, step.stream + 1);
    report.waits += static_cast<int>(step.waits.size());
    report.recomputed += task.spare || has_run[step.task] ? 1 : 0;
    report.unshared_bytes += task.workspace;
    has_run[step.task] = true;
  }
  for (const algo::Buffer& buffer : plan.tasks.buffers) report.unshared_bytes += buffer.external ? 0 : buffer.bytes;
  for (const Kernel& kernel : plan.kernels) {
    if (!kernel.obstacle().empty())
      report.fallbacks.push_back({to_string(kernel.origin), std::string(kernel.obstacle())});
  }
  describe_transfers(plan, report);
  report.arena_bytes = plan.schedule.arena_bytes;
  report.predicted_microseconds = plan.schedule.makespan;
}

}  // namespace tsched::detail

#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tsched/algo/plan/timeline.hpp"
#include "tsched/report/summarize.hpp"

namespace tsched::detail {

/// Adds a step and then its bodies' steps.
inline void list_step(const Plan& plan, std::size_t index, Report::Step step, const std::vector<KernelChoice>& choices,
                      std::vector<Report::Step>& steps) {
  const Report::Step inner{.obstacle = step.obstacle,
                           .stream = step.stream,
                           .backward = step.backward,
                           .update = step.update,
                           .depth = step.depth + 1};
  const Kernel& kernel = plan.kernels[index];
  step.name = plan.tasks.tasks[index].name;
  step.description = kernel.describe();
  step.site = kernel.origin.site;
  step.parameter = kernel.provenance.parameter;
  for (const Origin& op : kernel.provenance.ops) step.ops.push_back({std::string(op.op), op.site, op.unsaved});
  step.method = choices[kernel.number].method;
  if (kernel.op) step.channel = kernel.op->traits().channel;
  step.microseconds = plan.tasks.tasks[index].cost;
  step.bytes = kernel.traffic;
  step.fused_bytes = kernel.provenance.fused_bytes;
  step.fused = !kernel.regions.empty();
  steps.push_back(std::move(step));
  for (const std::shared_ptr<Plan>& body : kernel.bodies) {
    Report::Step next = inner;
    for (const algo::Step& planned : body->schedule.steps) {
      const std::size_t place = steps.size();
      list_step(*body, planned.task, next, choices, steps);
      next.after = {place};
    }
  }
}

/// Gives the steps of a loop or a branch their shares of its time.
inline void divide_time(std::size_t loop, std::vector<Report::Step>& steps) {
  const Report::Step& outer = steps[loop];
  std::vector<std::size_t> inner;
  double total = 0;
  for (std::size_t i = loop + 1; i < steps.size() && steps[i].depth > outer.depth; ++i) {
    if (steps[i].depth == outer.depth + 1) total += steps[inner.emplace_back(i)].microseconds;
  }
  const double scale = total > 0 ? (outer.end - outer.start) / total : 0;
  for (double now = outer.start; const std::size_t i : inner) {
    steps[i].start = now;
    steps[i].end = now = std::min(now + scale * steps[i].microseconds, outer.end);
    divide_time(i, steps);
  }
}

/// Runs the steps on the planner's simulated device. `places` has each planned step's index in the report.
inline void predict_times(const Plan& plan, const std::vector<std::size_t>& places, std::vector<Report::Step>& steps) {
  std::vector<std::vector<std::size_t>> successors(steps.size());
  std::vector<std::size_t> waiting(steps.size());
  std::vector<double> shares(steps.size());
  planning::Device device;
  const auto start = [&](std::size_t step) {
    steps[step].start = device.now();
    device.start(step, {steps[step].microseconds, shares[step]});
  };
  for (std::size_t i = 0; const std::size_t step : places) {
    shares[step] = plan.tasks.tasks[plan.schedule.steps[i++].task].share;
    waiting[step] = steps[step].after.size();
    for (const std::size_t earlier : steps[step].after) successors[earlier].push_back(step);
    if (waiting[step] == 0) start(step);
  }
  while (!device.running().empty()) {
    for (const std::size_t step : device.advance()) {
      steps[step].end = device.now();
      divide_time(step, steps);
      for (const std::size_t next : successors[step]) {
        if (--waiting[next] == 0) start(next);
      }
    }
  }
}

/// Goes back from the step that ends last, each time to the predecessor that held it up.
inline void mark_critical_path(const std::vector<std::size_t>& places, std::vector<Report::Step>& steps) {
  for (const std::vector<std::size_t>* candidates = &places; !candidates->empty();) {
    Report::Step& last =
        steps[std::ranges::max(*candidates, {}, [&](std::size_t step) { return std::pair(steps[step].end, step); })];
    last.critical = true;
    candidates = &last.after;
  }
}

/// Finds each channel's time, and the exposed time, in which transfers run and no kernel does.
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

/// Adds the fallbacks that the backend reported for a kernel and for those in its bodies, without duplicates.
inline void list_backend_fallbacks(const Kernel& kernel, const std::vector<KernelChoice>& choices,
                                   std::vector<Report::Fallback>& fallbacks) {
  for (const std::string& reason : choices[kernel.number].fallbacks) {
    const std::string subject = to_string(kernel.origin);
    const auto is_same = [&](const Report::Fallback& known) {
      return known.subject == subject && known.reason == reason;
    };
    if (std::ranges::none_of(fallbacks, is_same)) fallbacks.push_back({subject, reason});
  }
  for (const std::shared_ptr<Plan>& body : kernel.bodies) {
    for (const Kernel& inner : body->kernels) list_backend_fallbacks(inner, choices, fallbacks);
  }
}

TSCHED_API std::vector<Half> describe_fallbacks(const Plan& plan, const std::vector<KernelChoice>& choices,
                                                bool captures, Report& report) {
  std::vector<Half> halves;
  const auto assign_half = [&](std::size_t task) {
    const bool is_backward = !plan.in_backward.empty() && plan.in_backward[task];
    halves.resize(report.fallbacks.size(), is_backward ? Half::backward : Half::forward);
  };
  for (std::size_t task = 0; captures && task < plan.kernels.size(); ++task) {
    const Kernel& kernel = plan.kernels[task];
    if (!kernel.obstacle().empty())
      report.fallbacks.push_back({to_string(kernel.origin), std::string(kernel.obstacle())});
    assign_half(task);
  }
  for (std::size_t task = 0; task < plan.kernels.size(); ++task) {
    list_backend_fallbacks(plan.kernels[task], choices, report.fallbacks);
    assign_half(task);
  }
  return halves;
}

TSCHED_API void describe_schedule(const Plan& plan, const std::vector<KernelChoice>& choices, bool captures,
                                  Report& report) {
  std::vector<bool> has_run(plan.kernels.size());
  std::vector<std::size_t> places;
  std::map<int, std::size_t> last_on_stream;
  for (const algo::Step& planned : plan.schedule.steps) {
    const algo::Task& task = plan.tasks.tasks[planned.task];
    const Kernel& kernel = plan.kernels[planned.task];
    Report::Step step{.obstacle = std::string(captures ? kernel.obstacle() : "capture is off"),
                      .stream = planned.stream,
                      .backward = kernel.origin.phase == Phase::backward,
                      .update = kernel.origin.phase == Phase::update,
                      .recomputed = task.spare || has_run[planned.task]};
    if (last_on_stream.contains(step.stream)) step.after.push_back(last_on_stream[step.stream]);
    for (const std::size_t wait : planned.waits) step.after.push_back(places[wait]);
    last_on_stream[step.stream] = places.emplace_back(report.steps.size());

    report.streams = std::max(report.streams, step.stream + 1);
    report.waits += static_cast<int>(planned.waits.size());
    report.recomputed += step.recomputed ? 1 : 0;
    report.unshared_bytes += task.workspace;
    has_run[planned.task] = true;
    list_step(plan, planned.task, std::move(step), choices, report.steps);
  }
  predict_times(plan, places, report.steps);
  mark_critical_path(places, report.steps);
  for (const algo::Buffer& buffer : plan.tasks.buffers) report.unshared_bytes += buffer.external ? 0 : buffer.bytes;
  describe_transfers(plan, report);
  report.arena_bytes = plan.schedule.arena_bytes;
  report.predicted_microseconds = plan.schedule.makespan;
}

}  // namespace tsched::detail

#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tsched/report/describe_buffers.hpp"

namespace tsched::detail {

TSCHED_API std::map<double, std::int64_t> arena_load(const Report& report) {
  std::map<double, std::int64_t> load;
  for (const Report::Buffer& buffer : report.buffers) {
    if (!buffer.in_arena()) continue;
    load[buffer.start] += buffer.bytes;
    load[buffer.end] -= buffer.bytes;
  }
  for (std::int64_t sum = 0; auto& [time, bytes] : load) bytes = sum += bytes;
  return load;
}

class BufferLister {
 public:
  BufferLister(const Plan& plan, const GraphData& graph, bool fuses, Report& report)
      : plan_(&plan), fuses_(fuses), report_(&report), latest_(plan.tasks.buffers.size()) {
    for (const Node& node : graph.nodes) {
      if (const auto* state = node.op.as<ReadState>()) states_[state->key] = state;
    }
  }

  void run() && {
    add_externals();
    auto planned = plan_->schedule.steps.begin();
    for (std::size_t step = 0; step < report_->steps.size(); ++step) {
      if (report_->steps[step].depth == 0) add_uses(*planned++, step);
    }
    for (Report::Buffer& buffer : report_->buffers) {
      if (buffer.in_arena() && buffer.kind != Kind::workspace) buffer.reason = why_stored(buffer);
    }
    mark_peak();
  }

 private:
  using Kind = Report::Buffer::Kind;

  [[nodiscard]] Kind kind_of(const External& external) const {
    if (external.kind == External::Kind::input) return Kind::input;
    if (external.kind == External::Kind::output) return Kind::output;
    if (external.kind == External::Kind::kept || external.kind == External::Kind::copy) return Kind::kept;
    if (external.kind == External::Kind::host || states_.at(external.key)->placement.on_host) return Kind::host;
    return states_.at(external.key)->role == Role::parameter ? Kind::parameter : Kind::state;
  }

  /// A tensor's old and new values are one buffer here.
  void add_externals() {
    std::map<std::pair<External::Kind, std::string>, std::size_t> known;
    for (const External& external : plan_->externals) {
      const auto [entry, added] = known.try_emplace({external.kind, external.key}, report_->buffers.size());
      latest_[external.buffer] = entry->second;
      if (!added) continue;
      const Origin& origin = plan_->contents.at(external.buffer).origin;
      const bool is_named = external.kind == External::Kind::input || external.kind == External::Kind::state;
      report_->buffers.push_back({.kind = kind_of(external),
                                  .name = is_named                                ? external.key
                                          : external.kind == External::Kind::copy ? external.key.substr(1)
                                                                                  : std::string(origin.op),
                                  .site = origin.site,
                                  .type = external.type,
                                  .bytes = external.type.bytes(),
                                  .end = report_->predicted_microseconds});
    }
  }

  void add_uses(const algo::Step& planned, std::size_t index) {
    const algo::Task& task = plan_->tasks.tasks[planned.task];
    const Report::Step& step = report_->steps[index];
    for (const std::size_t id : task.reads) {
      Report::Buffer& buffer = report_->buffers[*latest_[id]];
      buffer.readers.push_back(index);
      buffer.end = std::max(buffer.end, step.end);
      if (buffer.kind == Kind::forward && (step.backward || step.update || step.recomputed)) buffer.kind = Kind::saved;
    }
    for (std::size_t i = 0; i < task.writes.size(); ++i) {
      const std::size_t id = task.writes[i];
      if (!latest_[id] || step.recomputed) {
        latest_[id] = report_->buffers.size();
        report_->buffers.push_back(fresh(id, step, planned.writes[i]));
        // A result that is written in place takes over from its operand as the step starts.
        for (const std::size_t read : task.reads) {
          Report::Buffer& old = report_->buffers[*latest_[read]];
          if (old.in_arena() && old.offset == planned.writes[i]) old.end = step.start;
        }
      }
    }
    for (const std::size_t id : changed_by(task)) {
      Report::Buffer& buffer = report_->buffers[*latest_[id]];
      buffer.writers.push_back(index);
      buffer.start = std::min(buffer.start, step.start);
      buffer.end = std::max(buffer.end, step.end);
    }
    if (task.workspace == 0) return;
    report_->buffers.push_back({Kind::workspace, step.name, step.site, TensorType{DType::u8, dims_of({task.workspace})},
                                task.workspace, planned.workspace, std::vector{index}, std::vector<std::size_t>{},
                                step.start, step.end});
  }

  [[nodiscard]] Report::Buffer fresh(std::size_t id, const Report::Step& writer, std::int64_t offset) const {
    const auto& [origin, type] = plan_->contents.at(id);
    return {.kind = writer.recomputed || origin.unsaved ? Kind::recomputed
                    : origin.phase == Phase::forward    ? Kind::forward
                                                        : Kind::backward,
            .name = std::string(origin.op),
            .site = origin.site,
            .type = type,
            .bytes = plan_->tasks.buffers[id].bytes,
            .offset = offset,
            .start = writer.start};
  }

  [[nodiscard]] const char* why_stored(const Report::Buffer& buffer) const {
    const auto is_fused = [&](std::size_t step) { return report_->steps[step].fused; };
    if (buffer.kind == Kind::saved) return "backward needs it";
    if (!std::ranges::all_of(buffer.writers, is_fused)) return "the op that writes it cannot be fused";
    if (!std::ranges::all_of(buffer.readers, is_fused)) return "an op that reads it cannot be fused";
    if (!fuses_) return "fusion is off";
    if (buffer.readers.empty()) return "its kernel also writes something that is needed";
    return buffer.readers.size() > 1 ? "several kernels read it" : "its writer and its reader do not fit in one kernel";
  }

  void mark_peak() {
    std::pair<double, std::int64_t> peak;
    for (const auto& [time, bytes] : arena_load(*report_)) {
      if (bytes > peak.second) peak = {time, bytes};
    }
    for (Report::Buffer& buffer : report_->buffers) {
      buffer.at_peak =
          buffer.in_arena() ? buffer.start <= peak.first && peak.first < buffer.end : buffer.kind != Kind::host;
    }
  }

  const Plan* plan_;
  bool fuses_;
  Report* report_;
  std::map<std::string, const ReadState*> states_;
  /// For each buffer of the plan, the report's buffer that holds its latest version.
  std::vector<std::optional<std::size_t>> latest_;
};

TSCHED_API void describe_buffers(const Plan& plan, const Graph& graph, bool fuses, Report& report) {
  BufferLister(plan, data_of(graph), fuses, report).run();
}

}  // namespace tsched::detail

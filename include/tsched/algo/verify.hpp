#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <string>
#include <vector>

#include "tsched/algo/check_graph.hpp"
#include "tsched/algo/plan/step_order.hpp"
#include "tsched/algo/ranges.hpp"
#include "tsched/algo/task_graph.hpp"
#include "tsched/algo/verify_slices.hpp"

// Shares no reasoning with the planner: it reads the graph and the finished schedule, and never a predicted time.

namespace tsched::detail::planning {

class Verifier {
 public:
  Verifier(const algo::TaskGraph& graph, const algo::Schedule& schedule, const algo::ScheduleOptions& options)
      : graph_(graph),
        schedule_(schedule),
        options_(options),
        order_(schedule),
        runs_(graph.tasks.size()),
        parts_(graph.buffers.size()),
        versions_of_(graph.buffers.size()) {
    for (const algo::Task& task : graph.tasks) {
      for (const std::size_t buffer : task.writes) parts_[buffer] += task.spare ? 0 : 1;
    }
  }

  void run() && {
    const std::int64_t arena = schedule_.arena_bytes;
    if (arena < 0 || arena > options_.budget.value_or(arena))
      refuse("an arena of ", arena, " bytes is outside the budget");
    for (const std::size_t step : indices_of(schedule_.steps)) {
      check_form(step);
      check_waits(step);
      check_run(step);
      record_reads(step);
      record_writes(step);
    }
    for (const std::size_t task : indices_of(runs_)) {
      if (runs_[task].empty() && !graph_.tasks[task].spare) refuse(task_name(graph_, task), " never runs");
    }
    for (const std::size_t buffer : indices_of(graph_.buffers)) check_update(buffer);
    check_slices();
    check_overlaps();
  }

 private:
  /// What a buffer holds between one writing and the next, or a workspace, whose `buffer` is `none`.
  struct Version {
    std::size_t buffer = none;
    std::int64_t offset = 0;
    /// 0 outside the arena.
    std::int64_t bytes = 0;
    Indices writers{}, readers{};
    std::size_t missing_parts = 0;
  };

  template <Printable... Parts>
  [[noreturn]] static void refuse(const Parts&... parts) {
    fail("invalid plan: ", parts...);
  }

  [[nodiscard]] const algo::Task& task_of(std::size_t step) const { return graph_.tasks[schedule_.steps[step].task]; }

  [[nodiscard]] std::string name(std::size_t step) const {
    return cat(task_name(graph_, schedule_.steps[step].task), " (step ", step, ")");
  }

  void require_order(std::size_t early, std::size_t late, const char* why) const {
    if (!order_.precedes(early, late)) refuse(name(late), " is not ordered after ", name(early), why);
  }

  void check_form(std::size_t index) const {
    const algo::Step& step = schedule_.steps[index];
    if (step.task >= graph_.tasks.size()) refuse("step ", index, " names no task");
    if (step.stream < 0 || step.stream >= options_.streams) refuse(name(index), " is on stream ", step.stream);
    if (step.reads.size() != task_of(index).reads.size() || step.writes.size() != task_of(index).writes.size()) {
      refuse(name(index), " does not have one offset for each operand");
    }
  }

  void check_waits(std::size_t step) const {
    Indices parents = schedule_.steps[step].waits;
    if (order_.previous(step) != none) parents.push_back(order_.previous(step));
    for (const std::size_t wait : schedule_.steps[step].waits) {
      if (std::count(parents.begin(), parents.end(), wait) > 1 || order_.precedes_any(wait, parents)) {
        refuse(name(step), " has a redundant wait for ", name(wait));
      }
    }
  }

  void check_run(std::size_t step) {
    const algo::Task& task = task_of(step);
    Indices& runs = runs_[schedule_.steps[step].task];
    if (task.spare || !runs.empty()) {
      if (task.rerun == algo::Rerun::never) refuse(name(step), " may not be run again");
      for (const std::size_t buffer : task.writes) {
        if (graph_.buffers[buffer].external) refuse(name(step), " writes external buffer ", buffer, " again");
        if (parts_[buffer] > 1 && !task.spare) refuse(name(step), " writes again a part of buffer ", buffer);
        if (!is_written(buffer)) refuse(name(step), " is a spare, but runs before the real writer");
      }
    }
    for (const std::size_t other : task.after) {
      if (!runs.empty()) break;
      if (runs_[other].empty()) refuse(name(step), " is launched before ", task_name(graph_, other));
      require_order(runs_[other].front(), step, ", which it must follow");
    }
    runs.push_back(step);
  }

  void record_reads(std::size_t step) {
    for (const auto& [buffer, offset] : views::zip(task_of(step).reads, schedule_.steps[step].reads)) {
      if (versions_of_[buffer].empty() && parts_[buffer] == 0) create(buffer, 0, 0, step);
      if (!is_written(buffer)) refuse(name(step), " reads buffer ", buffer, " before it is written");
      Version& version = latest(buffer);
      for (const std::size_t writer : version.writers) require_order(writer, step, ", whose result it reads");
      require_offset(version, offset, step);
      version.readers.push_back(step);
    }
  }

  void record_writes(std::size_t step) {
    const algo::Task& task = task_of(step);
    for (const auto& [buffer, offset] : views::zip(task.writes, schedule_.steps[step].writes)) {
      if (versions_of_[buffer].empty() || is_written(buffer)) {
        const std::int64_t bytes = graph_.buffers[buffer].external ? 0 : graph_.buffers[buffer].bytes;
        create(buffer, offset, bytes, step).missing_parts = task.spare ? 1 : parts_[buffer];
      }
      --latest(buffer).missing_parts;
      require_offset(latest(buffer), offset, step);
      latest(buffer).writers.push_back(step);
    }
    if (task.workspace > 0) create(none, schedule_.steps[step].workspace, task.workspace, step).writers.push_back(step);
  }

  Version& latest(std::size_t buffer) { return versions_[versions_of_[buffer].back()]; }
  bool is_written(std::size_t buffer) { return !versions_of_[buffer].empty() && latest(buffer).missing_parts == 0; }

  Version& create(std::size_t buffer, std::int64_t offset, std::int64_t bytes, std::size_t step) {
    if (offset < 0 || offset > schedule_.arena_bytes - bytes) refuse(name(step), " writes outside the arena");
    if (offset % options_.alignment != 0) {
      refuse(name(step), " writes at ", offset, ", which is not a multiple of ", options_.alignment);
    }
    if (buffer != none) versions_of_[buffer].push_back(versions_.size());
    return versions_.emplace_back(Version{buffer, offset, bytes});
  }

  void require_offset(const Version& version, std::int64_t offset, std::size_t step) const {
    if (offset == version.offset) return;
    refuse(name(step), " looks for buffer ", version.buffer, " at ", offset, ", but it is at ", version.offset);
  }

  void check_update(std::size_t buffer) {
    const auto replaced = graph_.buffers[buffer].replaces;
    if (!replaced || versions_of_[buffer].empty() || versions_of_[*replaced].empty()) return;
    const Version& old = latest(*replaced);
    const Indices& updates = latest(buffer).writers;
    for (const std::size_t update : updates) {
      for (const std::size_t writer : old.writers) require_order(writer, update, ", whose result it replaces");
      for (const std::size_t reader : old.readers) {
        if (!contains(updates, reader)) require_order(reader, update, ", which reads the state that it replaces");
      }
    }
  }

  /// Where a task changes bytes in place, all tasks that use them must run once, in the order of the graph.
  void check_slices() const {
    const std::vector<bool> updated = updated_buffers(graph_);
    std::map<std::size_t, SliceUsers> users;
    for (const auto& [index, task] : views::enumerate(graph_.tasks)) {
      if (runs_[index].empty()) continue;
      for (const algo::SliceUse& use : task.slices) {
        if (use.slice.end() > graph_.buffers[task.reads[use.read]].bytes)
          refuse(task_name(graph_, index), " uses a slice that ends outside buffer ", task.reads[use.read]);
      }
      for (const std::size_t read : indices_of(task.reads)) {
        if (!updated[task.reads[read]]) continue;
        if (task.spare || runs_[index].size() > 1 || versions_of_[task.reads[read]].size() > 1)
          refuse(name(runs_[index].back()), " uses buffer ", task.reads[read], ", which is updated, and a run repeats");
        for (const algo::SliceUse& use : slices_of(task, read)) users[task.reads[read]].add(index, use);
      }
    }
    for (const auto& [buffer, slices] : users) {
      slices.conflicts([&](std::size_t early, std::size_t late) {
        require_order(runs_[early][0], runs_[late][0], ", though their slices overlap");
      });
    }
  }

  /// Whether the step's task allows `fresh` to overwrite every one of its operands that is `old`.
  [[nodiscard]] bool works_in_place(std::size_t step, const Version& old, const Version& fresh) const {
    const algo::Task& task = task_of(step);
    if (old.offset != fresh.offset || !contains(old.readers, step)) return false;
    for (const std::size_t read : indices_of(task.reads)) {
      const auto allows = [&](algo::InPlace pair) {
        return pair.read == read && task.writes[pair.write] == fresh.buffer;
      };
      if (task.reads[read] == old.buffer && std::none_of(task.in_place.begin(), task.in_place.end(), allows)) {
        return false;
      }
    }
    return true;
  }

  void check_reuse(const Version& old, const Version& fresh) const {
    for (const std::size_t writer : fresh.writers) {
      for (const Indices* users : {&old.writers, &old.readers}) {
        for (const std::size_t user : *users) {
          if (order_.precedes(user, writer) || (user == writer && works_in_place(writer, old, fresh))) continue;
          refuse(name(writer), " may overwrite bytes that ", name(user), " still uses");
        }
      }
    }
  }

  /// Each version is checked against the last holders of its bytes. Earlier ones follow by transitivity.
  void check_overlaps() const {
    std::map<std::int64_t, const Version*> holders{{0, nullptr}};
    for (const Version& version : versions_) {
      if (version.bytes == 0) continue;
      const std::int64_t end = version.offset + version.bytes;
      const auto first = std::prev(holders.upper_bound(version.offset));
      const auto last = holders.try_emplace(end, std::prev(holders.upper_bound(end))->second).first;
      for (auto held = first; held != last; ++held) {
        if (held->second != nullptr) check_reuse(*held->second, version);
      }
      holders.erase(std::next(first), last);
      holders[version.offset] = &version;
    }
  }

  const algo::TaskGraph& graph_;
  const algo::Schedule& schedule_;
  const algo::ScheduleOptions& options_;
  StepOrder order_;
  /// For each task, its steps.
  Adjacency runs_;
  /// For each buffer, how many tasks write it, spares aside.
  Indices parts_;
  Adjacency versions_of_;
  /// In the order they are first written.
  std::vector<Version> versions_;
};

}  // namespace tsched::detail::planning

namespace tsched::algo {

/// Throws an `Error` naming the tasks, unless the schedule's edges prove that every run reads what it should, that no
/// wait is redundant, that no live buffers overlap, that tasks on overlapping slices keep their order, that state is
/// updated once and last, and that all fits.
template <Schedulable G>
void verify(const G& graph, const Schedule& schedule, const ScheduleOptions& options) {
  const TaskGraph& tasks = detail::planning::as_task_graph(graph);
  detail::planning::check_graph(tasks, options);
  detail::planning::Verifier(tasks, schedule, options).run();
}

}  // namespace tsched::algo

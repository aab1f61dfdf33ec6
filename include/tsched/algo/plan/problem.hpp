#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tsched/algo/check_graph.hpp"
#include "tsched/algo/plan/slice_order.hpp"
#include "tsched/algo/ranges.hpp"
#include "tsched/algo/task_graph.hpp"

namespace tsched::detail::planning {

/// A checked task graph, with the look-ups that planning needs. It refers to the graph, and does not own it.
struct Problem {
  Problem(const algo::TaskGraph& source, const algo::ScheduleOptions& options)
      : graph(source),
        alignment(options.alignment),
        writers(source.buffers.size()),
        readers(source.buffers.size()),
        reads(source.tasks.size()),
        needs(source.tasks.size()),
        overwriters(source.tasks.size()),
        in_place(source.tasks.size()) {
    check_graph(graph, options);
    SliceOrder slices(graph);
    after = std::move(slices.after);
    is_updated_ = std::move(slices.is_updated);
    for (const std::size_t task : indices_of(graph.tasks)) index_uses(task);
    for (const std::size_t task : indices_of(graph.tasks)) index_needs(task);
    for (const std::size_t buffer : indices_of(graph.buffers)) index_update(buffer);
    for (const std::size_t task : indices_of(graph.tasks)) index_in_place(task);
    for (Indices& tasks : needs) sort_unique(tasks);
    order = sort_topologically(needs, [&](std::size_t task) { return task_name(graph, task); });
    std::erase_if(order, [&](std::size_t task) { return graph.tasks[task].spare; });
  }

  [[nodiscard]] std::int64_t bytes(std::size_t buffer) const {
    return graph.buffers[buffer].external ? 0 : round_up(graph.buffers[buffer].bytes, alignment);
  }

  [[nodiscard]] std::int64_t workspace(std::size_t task) const {
    return round_up(graph.tasks[task].workspace, alignment);
  }

  /// Whether the buffer is in the arena and one run of one task writes all of it.
  [[nodiscard]] bool whole(std::size_t buffer) const {
    return !graph.buffers[buffer].external && writers[buffer].size() == 1;
  }

  /// Whether a run of the task makes a new version of the buffer. A spare writes all parts at once.
  [[nodiscard]] bool renews(std::size_t task, std::size_t buffer) const {
    return graph.tasks[task].spare ? !graph.buffers[buffer].external : whole(buffer);
  }

  [[nodiscard]] bool repeatable(std::size_t task) const {
    const algo::Task& t = graph.tasks[task];
    const auto is_updated = [&](std::size_t buffer) -> bool { return is_updated_[buffer]; };
    return t.rerun != algo::Rerun::never && std::none_of(t.reads.begin(), t.reads.end(), is_updated) &&
           std::none_of(t.writes.begin(), t.writes.end(), is_updated) &&
           std::all_of(t.writes.begin(), t.writes.end(), [&](std::size_t buffer) { return renews(task, buffer); });
  }

  const algo::TaskGraph& graph;
  std::int64_t alignment;
  /// For each buffer, the tasks that use it, not counting spares (`Task::spare`).
  Adjacency writers, readers;
  /// For each task, the buffers it reads, each once.
  Adjacency reads;
  /// For each task, those that it follows because it says so, or because their slices overlap.
  Adjacency after;
  /// For each task, those whose first run comes before any of its own.
  Adjacency needs;
  /// For each task, the state updates that come after all its runs.
  Adjacency overwriters;
  /// For each task, those of its in-place pairs that can be used.
  std::vector<std::vector<algo::InPlace>> in_place;
  /// The given order, spares aside, changed only where `needs` demands it.
  Indices order;

 private:
  void index_uses(std::size_t task) {
    reads[task] = graph.tasks[task].reads;
    sort_unique(reads[task]);
    if (graph.tasks[task].spare) return;
    for (const std::size_t buffer : reads[task]) readers[buffer].push_back(task);
    for (const std::size_t buffer : graph.tasks[task].writes) writers[buffer].push_back(task);
  }

  void index_needs(std::size_t task) {
    const algo::Task& t = graph.tasks[task];
    after[task].insert(after[task].end(), t.after.begin(), t.after.end());
    needs[task] = after[task];
    for (const std::size_t buffer : reads[task]) need_writers(task, buffer);
    for (const std::size_t buffer : t.writes) {
      if (t.spare) need_writers(task, buffer);
      if (const auto old = graph.buffers[buffer].replaces) need_writers(task, *old);
    }
  }

  void need_writers(std::size_t task, std::size_t buffer) {
    needs[task].insert(needs[task].end(), writers[buffer].begin(), writers[buffer].end());
  }

  void index_update(std::size_t buffer) {
    const auto old = graph.buffers[buffer].replaces;
    if (!old) return;
    if (spare_readers_.empty()) index_spare_readers();
    for (const std::size_t update : writers[buffer]) {
      for (const std::size_t reader : readers[*old]) {
        if (contains(writers[buffer], reader)) continue;
        needs[update].push_back(reader);
        overwriters[reader].push_back(update);
      }
      for (const std::size_t spare : spare_readers_[*old]) overwriters[spare].push_back(update);
    }
  }

  void index_spare_readers() {
    spare_readers_.resize(graph.buffers.size());
    for (const std::size_t task : indices_of(graph.tasks)) {
      if (!graph.tasks[task].spare) continue;
      for (const std::size_t buffer : reads[task]) spare_readers_[buffer].push_back(task);
    }
  }

  void index_in_place(std::size_t task) {
    const algo::Task& t = graph.tasks[task];
    const auto declared = [&](std::size_t read, std::size_t write) {
      return std::any_of(t.in_place.begin(), t.in_place.end(),
                         [&](algo::InPlace pair) { return pair.read == read && pair.write == write; });
    };
    for (const algo::InPlace pair : t.in_place) {
      const std::size_t from = t.reads[pair.read];
      const std::size_t to = t.writes[pair.write];
      bool usable = whole(to) && bytes(to) > 0 && bytes(from) == bytes(to);
      // Another operand may be the same buffer, read in another order.
      for (const std::size_t read : indices_of(t.reads)) usable &= t.reads[read] != from || declared(read, pair.write);
      if (usable) in_place[task].push_back(pair);
    }
  }

  Adjacency spare_readers_;
  std::vector<bool> is_updated_;
};

}  // namespace tsched::detail::planning

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "tsched/algo/plan/problem.hpp"
#include "tsched/algo/plan/timeline.hpp"

namespace tsched::detail::planning {

/// One version of a buffer, or one run's workspace.
struct Value {
  std::int64_t bytes = 0;
  /// The runs that use it, rising. The first `writers` of them write it.
  Indices users{};
  std::size_t writers = 0;
};

/// The value `to` may take the bytes of the value `from`.
struct InPlaceValues {
  std::size_t from = 0;
  std::size_t to = 0;
};

struct Run {
  std::size_t task = 0;
  /// The value of each of the task's reads and writes, and of its workspace. `none` where it takes no bytes.
  Indices reads{}, writes{};
  std::size_t workspace = none;
  /// All of those, each once.
  Indices values{};
  std::vector<InPlaceValues> in_place{};
};

/// A sequence of tasks in which some repeat, as a graph in which nothing does. Run i is job i.
struct Unrolled {
  Unrolled(const Problem& problem, const Indices& sequence) {
    const algo::TaskGraph& graph = problem.graph;
    Indices current(graph.buffers.size(), none);
    Indices latest(graph.tasks.size(), none);
    Indices first(graph.tasks.size(), none);
    Adjacency overwritten(graph.tasks.size());

    for (const std::size_t task : sequence) {
      const algo::Task& t = graph.tasks[task];
      Run run{.task = task};
      Indices inputs = std::move(overwritten[task]);
      for (const std::size_t other : problem.after[task]) inputs.push_back(first[other]);
      if (latest[task] != none) inputs.push_back(latest[task]);

      for (const std::size_t buffer : t.reads) {
        const std::size_t value = current[buffer];
        if (value != none) append_to(inputs, writers_of(value));
        run.reads.push_back(value == none ? none : use(value, run));
      }
      for (const std::size_t buffer : t.writes) {
        if (const auto old = graph.buffers[buffer].replaces; old && current[*old] != none) {
          append_to(inputs, writers_of(current[*old]));
        }
        std::size_t& value = current[buffer];
        // A step reads the latest version launched, so a new one has to follow all users of the last.
        if (value != none && problem.renews(task, buffer)) append_to(inputs, values[std::exchange(value, none)].users);
        if (value == none) value = create(problem.bytes(buffer));
        ++values[value].writers;
        run.writes.push_back(use(value, run));
      }
      if (t.workspace > 0) {
        run.workspace = use(create(problem.workspace(task)), run);
        values.back().writers = 1;
      }
      for (const auto [read, write] : problem.in_place[task]) {
        run.in_place.push_back({run.reads[read], run.writes[write]});
      }

      latest[task] = runs.size();
      if (first[task] == none) first[task] = runs.size();
      for (const std::size_t update : problem.overwriters[task]) overwritten[update].push_back(runs.size());
      sort_unique(inputs);
      jobs.inputs.push_back(std::move(inputs));
      jobs.timings.push_back({t.cost, t.share});
      runs.push_back(std::move(run));
    }
  }

  [[nodiscard]] std::span<const std::size_t> writers_of(std::size_t value) const {
    return std::span(values[value].users).first(values[value].writers);
  }

  std::vector<Run> runs;
  std::vector<Value> values;
  Jobs jobs;

 private:
  static void append_to(Indices& items, std::span<const std::size_t> more) {
    items.insert(items.end(), more.begin(), more.end());
  }

  std::size_t create(std::int64_t bytes) {
    values.push_back({.bytes = bytes});
    return values.size() - 1;
  }

  /// Records that the run being built uses the value.
  std::size_t use(std::size_t value, Run& run) {
    Indices& users = values[value].users;
    const bool again = !users.empty() && users.back() == runs.size();
    if (!again) users.push_back(runs.size());
    if (values[value].bytes == 0) return none;
    if (!again) run.values.push_back(value);
    return value;
  }
};

}  // namespace tsched::detail::planning

#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tsched/algo/ranges.hpp"
#include "tsched/algo/task_graph.hpp"
#include "tsched/core/bytes.hpp"

// Refuses malformed input, so that the planner and the verifier need no bounds or overflow checks.

namespace tsched::detail::planning {

[[nodiscard]] inline std::string task_name(const algo::TaskGraph& graph, std::size_t task) {
  const std::string& name = graph.tasks[task].name;
  return name.empty() ? cat("task ", task) : cat("'", name, "'");
}

/// No buffer or slice may reach further.
inline constexpr std::int64_t most_bytes = std::int64_t{1} << 61;

/// For each buffer, whether a task updates a slice of it.
[[nodiscard]] inline std::vector<bool> updated_buffers(const algo::TaskGraph& graph) {
  std::vector<bool> updated(graph.buffers.size());
  for (const algo::Task& task : graph.tasks) {
    for (const algo::SliceUse& use : task.slices) {
      if (use.updates) updated[task.reads[use.read]] = true;
    }
  }
  return updated;
}

/// What a task uses of one of its reads.
[[nodiscard]] inline std::vector<algo::SliceUse> slices_of(const algo::Task& task, std::size_t read) {
  std::vector<algo::SliceUse> uses = task.slices;
  std::erase_if(uses, [&](const algo::SliceUse& use) { return use.read != read; });
  if (uses.empty()) uses.push_back({read, {0, most_bytes}});
  return uses;
}

inline void check_streams(int streams) {
  if (streams < 1) fail("a plan needs at least one stream, not ", streams);
}

inline void check_timing(const NodeNames& name, std::size_t node, double cost, double share) {
  if (!std::isfinite(cost) || cost < 0) fail(name(node), " has the cost ", cost, ", which is not a time");
  if (!(share >= 0 && share <= 1)) fail(name(node), " has the share ", share, ", which is not from 0 to 1");
}

inline void check_options(const algo::ScheduleOptions& options) {
  check_streams(options.streams);
  if (options.alignment < 1) fail("the alignment must be at least 1 byte, not ", options.alignment);
  if (options.budget.value_or(0) < 0) fail("the budget must not be negative, but is ", *options.budget);
  if (!(options.max_growth >= 0 && options.growth_price >= 0 && options.other_bytes >= 0)) {
    fail("max_growth, growth_price and other_bytes must not be negative");
  }
}

inline void check_slice(const NodeNames& name, std::size_t task, const algo::Slice& slice) {
  bool is_formed = slice.offset >= 0 && slice.bytes > 0;
  for (const algo::Slice::Axis axis : slice.axes) is_formed = is_formed && axis.extent > 0 && axis.stride > 0;
  if (!is_formed) fail(name(task), " has a slice with a negative offset, or a size or a stride that is not positive");
  std::int64_t end = checked_add(slice.offset, slice.bytes);
  for (const auto [extent, stride] : slice.axes) end = checked_add(end, checked_multiply(extent - 1, stride));
  if (end > most_bytes) fail(name(task), " has a slice that ends past 2^61 bytes");
}

inline void check_task(const algo::TaskGraph& graph, std::size_t index) {
  const algo::Task& task = graph.tasks[index];
  const NodeNames name = [&](std::size_t i) { return task_name(graph, i); };
  const auto check_indices = [&](const Indices& indices, const char* what, std::size_t count) {
    for (const std::size_t i : indices) {
      if (i >= count) fail(name(index), what, static_cast<std::int64_t>(i), ", but the graph has only ", count);
    }
  };
  check_timing(name, index, task.cost, task.share);
  if (task.workspace < 0) fail(name(index), " has a workspace of negative size, ", task.workspace);
  check_indices(task.reads, " reads buffer ", graph.buffers.size());
  check_indices(task.writes, " writes buffer ", graph.buffers.size());
  check_indices(task.after, " comes after task ", graph.tasks.size());
  for (const std::size_t other : task.after) {
    if (graph.tasks[other].spare) fail(name(index), " comes after ", name(other), ", a spare that may never run");
  }
  for (const auto [read, write] : task.in_place) {
    if (read >= task.reads.size() || write >= task.writes.size()) {
      fail(name(index), " works in place on an operand that it does not have");
    }
  }
  for (const algo::SliceUse& use : task.slices) {
    if (use.read >= task.reads.size()) fail(name(index), " has a slice of an operand that it does not have");
    check_slice(name, index, use.slice);
  }
  Indices writes = task.writes;
  sort_unique(writes);
  if (writes.size() < task.writes.size()) fail(name(index), " writes the same buffer twice");
  for (const std::size_t buffer : writes) {
    const std::int64_t bytes = graph.buffers[buffer].bytes;
    if (bytes < 0) fail(name(index), " writes a buffer of negative size, ", bytes);
    if (contains(task.reads, buffer)) fail("the graph has a cycle: ", name(index), " reads its own result");
  }
}

inline void check_buffers(const algo::TaskGraph& graph) {
  std::vector<bool> replaced(graph.buffers.size());
  for (const auto& [i, buffer] : views::enumerate(graph.buffers)) {
    if (buffer.bytes < 0) fail("buffer ", i, " has a negative size, ", buffer.bytes);
    if (!buffer.replaces) continue;
    const std::size_t old = *buffer.replaces;
    if (old >= graph.buffers.size() || old == i || !buffer.external || !graph.buffers[old].external) {
      fail("buffer ", i, " cannot replace buffer ", old, ": they must be two external buffers");
    }
    if (replaced[old]) fail("buffer ", old, " is replaced twice");
    replaced[old] = true;
  }

  std::vector<bool> written(graph.buffers.size());
  for (const algo::Task& task : graph.tasks) {
    for (const std::size_t buffer : task.writes) written[buffer] = written[buffer] || !task.spare;
  }
  for (const std::size_t task : indices_of(graph.tasks)) {
    for (const Indices* used : {&graph.tasks[task].reads, &graph.tasks[task].writes}) {
      for (const std::size_t buffer : *used) {
        if (written[buffer] || graph.buffers[buffer].external) continue;
        fail(task_name(graph, task), " uses buffer ", buffer, ", which no task writes, spares aside");
      }
    }
  }
}

/// No arena is larger than everything side by side. A quarter of the range leaves room for the sums made on the way.
inline void check_totals(const algo::TaskGraph& graph, std::int64_t alignment) {
  std::int64_t total = 0;
  const auto count = [&](std::int64_t bytes) {
    total = checked_add(total, checked_multiply(ceil_div(bytes, alignment), alignment));
    if (total > most_bytes) fail("the sizes of the buffers overflow: together they exceed 2^61 bytes");
  };
  double work = 0;
  for (const algo::Buffer& buffer : graph.buffers) count(buffer.external ? 0 : buffer.bytes);
  for (const algo::Task& task : graph.tasks) {
    count(task.workspace);
    work += task.cost;
  }
  if (work > 1e200) fail("the costs of the tasks overflow: together they exceed 1e200");
}

inline void check_graph(const algo::TaskGraph& graph, const algo::ScheduleOptions& options) {
  check_options(options);
  for (const std::size_t task : indices_of(graph.tasks)) check_task(graph, task);
  check_buffers(graph);
  check_totals(graph, options.alignment);
}

}  // namespace tsched::detail::planning

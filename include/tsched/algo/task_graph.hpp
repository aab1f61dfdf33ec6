#pragma once

#include <compare>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tsched/algo/dag.hpp"
#include "tsched/algo/effort.hpp"

namespace tsched::algo {

/// A value that tasks write and read. Several tasks may write one buffer, each its own part.
struct Buffer {
  std::int64_t bytes = 0;
  /// Lives outside the arena, as inputs, outputs and state do. It needs no writer, and is never written twice.
  bool external = false;
  /// The external buffer whose bytes this external buffer takes over. Every run of every other reader of the old
  /// one comes before this one's writer.
  std::optional<std::size_t> replaces{};
};

/// Whether a task may be rematerialized: run again, so that its results need not stay in memory.
enum class Rerun : std::uint8_t {
  allowed,
  reluctant,  ///< only where the budget is not met otherwise
  never,
};

/// A task may put the result `writes[write]` in the bytes of `reads[read]`, if it is their last reader.
struct InPlace {
  std::size_t read = 0;
  std::size_t write = 0;
};

/// Part of a buffer, in bytes: a run of `bytes` at `offset`, which repeats along each axis.
struct Slice {
  struct Axis {
    std::int64_t extent = 1;
    std::int64_t stride = 1;
    auto operator<=>(const Axis&) const = default;
  };

  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  std::vector<Axis> axes{};

  /// One past its last byte.
  [[nodiscard]] std::int64_t end() const {
    std::int64_t last = offset;
    for (const Axis& axis : axes) last += (axis.extent - 1) * axis.stride;
    return last + bytes;
  }

  auto operator<=>(const Slice&) const = default;
};

/// A task uses only this slice of `reads[read]`, and perhaps others that it names.
struct SliceUse {
  std::size_t read = 0;
  Slice slice{};
  /// It changes the slice in place. Any other task that uses one of those bytes runs before or after it, as the two are
  /// listed in the graph. No task that uses the buffer runs twice.
  bool updates = false;
};

struct Task {
  std::string name{};
  /// The time it takes alone on the device.
  double cost = 0;
  /// How much of the device it fills, from 0 to 1. Tasks that together fill more than all of it slow each other.
  double share = 0;
  /// Scratch bytes, live only while it runs.
  std::int64_t workspace = 0;
  std::vector<std::size_t> reads{};
  std::vector<std::size_t> writes{};
  /// Tasks whose first run comes before this one's, though no buffer says so.
  std::vector<std::size_t> after{};
  std::vector<InPlace> in_place{};
  Rerun rerun = Rerun::allowed;
  /// It runs only to rematerialize buffers that other tasks write first, and writes each of them whole.
  bool spare = false;
  /// A read that has none is of the whole buffer.
  std::vector<SliceUse> slices{};
};

struct TaskGraph {
  std::vector<Task> tasks{};
  std::vector<Buffer> buffers{};
};

/// What `schedule` and `verify` take.
template <class G>
concept Schedulable = std::same_as<G, TaskGraph> || SizedDag<G>;

struct ScheduleOptions {
  /// The most streams to use.
  int streams = 1;
  /// The most bytes the arena may take.
  std::optional<std::int64_t> budget{};
  /// Every offset is a multiple of it.
  std::int64_t alignment = 1;
  Effort effort = Effort::normal;
  /// The most that concurrency may add to the arena of the one-stream plan, as a fraction of it.
  double max_growth = 0.15;
  /// The speedup that a larger arena must bring: at 0.1, an arena 10% larger has to be predicted 1% faster.
  double growth_price = 0.1;
  /// Counted with the arena when growth is measured. State is one example: beside much of it, doubling a small arena
  /// costs little.
  std::int64_t other_bytes = 0;
};

/// One run of a task. It reads the latest earlier version of each buffer.
struct Step {
  std::size_t task = 0;
  int stream = 0;
  /// Earlier steps, on other streams, that end before this one starts.
  std::vector<std::size_t> waits{};
  /// Arena offsets of the task's reads, writes and workspace. An external buffer's is 0.
  std::vector<std::int64_t> reads{};
  std::vector<std::int64_t> writes{};
  std::int64_t workspace = 0;

  bool operator==(const Step&) const = default;
};

/// Steps in launch order. Each stream runs its own in that order.
struct Schedule {
  std::vector<Step> steps{};
  std::int64_t arena_bytes = 0;
  /// Predicted, in the unit of the tasks' costs.
  double makespan = 0;

  bool operator==(const Schedule&) const = default;
};

}  // namespace tsched::algo

namespace tsched::detail::planning {

[[nodiscard]] inline const algo::TaskGraph& as_task_graph(const algo::TaskGraph& graph) { return graph; }
void as_task_graph(algo::TaskGraph&& temporary) = delete;

/// Node i becomes task i, which writes buffer i.
template <algo::SizedDag G>
[[nodiscard]] algo::TaskGraph as_task_graph(const G& dag) {
  algo::TaskGraph graph;
  for (std::vector<std::size_t>& inputs : inputs_in(dag)) {
    const std::size_t node = graph.tasks.size();
    graph.buffers.push_back({.bytes = static_cast<std::int64_t>(dag.bytes(node))});
    graph.tasks.push_back({.name = name_in(dag, node),
                           .cost = static_cast<double>(dag.cost(node)),
                           .share = share_in(dag, node),
                           .reads = std::move(inputs),
                           .writes = {node}});
  }
  return graph;
}

}  // namespace tsched::detail::planning

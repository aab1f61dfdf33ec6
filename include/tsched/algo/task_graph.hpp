#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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

/// Whether a task may run again, so that its results need not stay in memory.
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
  /// Not part of the work: a cheaper way to write again buffers that another task writes first.
  bool spare = false;
};

struct TaskGraph {
  std::vector<Task> tasks{};
  std::vector<Buffer> buffers{};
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

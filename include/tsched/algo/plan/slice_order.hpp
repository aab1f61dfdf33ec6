#pragma once

// The order that tasks need when they update slices of a buffer in place.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "tsched/algo/check_graph.hpp"
#include "tsched/algo/ranges.hpp"
#include "tsched/algo/task_graph.hpp"

namespace tsched::detail::planning {

/// Whether there is a column between the two slices, when memory is folded into rows of `pitch` bytes.
[[nodiscard]] inline bool lie_side_by_side(const algo::Slice& a, const algo::Slice& b, std::int64_t pitch) {
  const auto width = [&](const algo::Slice& slice) {
    std::int64_t bytes = slice.bytes;
    for (const auto [extent, stride] : slice.axes) bytes += (extent - 1) * (stride % pitch);
    return bytes;
  };
  const std::int64_t shift = ((b.offset - a.offset) % pitch + pitch) % pitch;
  return width(a) <= shift && shift + width(b) <= pitch;
}

/// False only if they share no byte. It is exact for any two boxes of one row-major array.
[[nodiscard]] inline bool may_overlap(const algo::Slice& a, const algo::Slice& b) {
  const auto separates = [&](algo::Slice::Axis axis) { return lie_side_by_side(a, b, axis.stride); };
  return a.offset < b.end() && b.offset < a.end() && std::none_of(a.axes.begin(), a.axes.end(), separates) &&
         std::none_of(b.axes.begin(), b.axes.end(), separates);
}

/// For each task, the earlier ones that it must follow because their slices overlap and one of the two updates.
class SliceOrder {
 public:
  explicit SliceOrder(const algo::TaskGraph& graph)
      : is_updated(updated_buffers(graph)), after(graph.tasks.size()), uses_(graph.tasks.size()) {
    for (const std::size_t task : indices_of(graph.tasks)) note_uses(graph.tasks[task], task);
    for (auto& [buffer, slices] : slices_) find_neighbours(slices);
    for (const std::size_t task : indices_of(graph.tasks)) order(task);
  }

  /// For each buffer.
  std::vector<bool> is_updated;
  Adjacency after;

 private:
  /// The tasks so far that have used one slice.
  struct History {
    std::vector<const History*> neighbours{};
    std::size_t updater = none;
    /// Since that update.
    Indices readers{};
  };

  struct Use {
    History* slice = nullptr;
    bool updates = false;
  };

  void note_uses(const algo::Task& task, std::size_t index) {
    for (std::size_t read = 0; read < task.reads.size() && !task.spare; ++read) {
      if (!is_updated[task.reads[read]]) continue;
      for (const algo::SliceUse& use : slices_of(task, read))
        uses_[index].push_back({&slices_[task.reads[read]][use.slice], use.updates});
    }
  }

  static void find_neighbours(std::map<algo::Slice, History>& by_offset) {
    for (auto a = by_offset.begin(); a != by_offset.end(); ++a) {
      const std::int64_t end = a->first.end();
      for (auto b = a; b != by_offset.end() && b->first.offset < end; ++b) {
        if (!may_overlap(a->first, b->first)) continue;
        a->second.neighbours.push_back(&b->second);
        if (a != b) b->second.neighbours.push_back(&a->second);
      }
    }
  }

  /// What came before a slice's last update is ordered before that update already, and needs no edge.
  void order(std::size_t task) {
    for (const auto [slice, updates] : uses_[task]) {
      const std::size_t since = slice->updater == none ? 0 : slice->updater;
      for (const History* other : slice->neighbours) {
        if (other->updater != none && other->updater >= since) after[task].push_back(other->updater);
        if (!updates) continue;
        const Indices& readers = other->readers;
        after[task].insert(after[task].end(), std::lower_bound(readers.begin(), readers.end(), since), readers.end());
      }
    }
    sort_unique(after[task]);
    for (const auto [slice, updates] : uses_[task]) {
      if (updates) {
        slice->updater = task;
        slice->readers.clear();
      } else {
        slice->readers.push_back(task);
      }
    }
  }

  /// By buffer.
  std::map<std::size_t, std::map<algo::Slice, History>> slices_;
  /// By task.
  std::vector<std::vector<Use>> uses_;
};

}  // namespace tsched::detail::planning

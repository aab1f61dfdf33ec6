#pragma once

// A plan's arena as two blocks: one that lasts from forward to backward, and scratch that each call has for itself.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "tsched/core/queue.hpp"
#include "tsched/plan/captured_parts.hpp"

namespace tsched::detail {

/// Bytes of the arena.
struct ArenaRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] static ArenaRange of(std::int64_t offset, std::int64_t bytes) {
    return {offset, offset + round_up(bytes, buffer_alignment)};
  }
};

/// A block that holds some ranges of the arena, without the gaps between them.
class Excerpt {
 public:
  Excerpt() = default;
  explicit Excerpt(std::vector<ArenaRange> wanted) {
    std::ranges::sort(wanted, {}, &ArenaRange::begin);
    for (const ArenaRange& next : wanted) {
      if (runs_.empty() || next.begin > runs_.back().end) runs_.push_back({next.begin, next.end, bytes()});
      runs_.back().end = std::max(runs_.back().end, next.end);
    }
  }

  [[nodiscard]] std::int64_t bytes() const {
    return runs_.empty() ? 0 : runs_.back().offset + runs_.back().end - runs_.back().begin;
  }

  /// Where the range lies in the block, if all of it does.
  [[nodiscard]] std::optional<std::int64_t> find(ArenaRange wanted) const {
    const auto after = std::ranges::upper_bound(runs_, wanted.begin, {}, &Run::begin);
    if (after == runs_.begin() || wanted.end > std::prev(after)->end) return std::nullopt;
    return std::prev(after)->offset + wanted.begin - std::prev(after)->begin;
  }

 private:
  struct Run {
    std::int64_t begin;
    std::int64_t end;
    std::int64_t offset;
  };

  std::vector<Run> runs_;
};

/// A buffer lies in `saved` if that holds all its bytes, and otherwise in its half's scratch. Two buffers share bytes
/// here only if they do in the arena, so the verified schedule stays safe.
struct SplitArena {
  Excerpt saved{};
  Excerpt forward{};
  Excerpt backward{};

  [[nodiscard]] std::int64_t peak_bytes() const { return saved.bytes() + std::max(forward.bytes(), backward.bytes()); }
};

/// What a half uses of the arena, as (buffer, offset). A task's workspace has a number after those of the buffers.
[[nodiscard]] inline std::set<std::pair<std::size_t, std::int64_t>> arena_uses(const Plan& plan, Half half) {
  std::set<std::pair<std::size_t, std::int64_t>> uses;
  const auto add = [&](const std::vector<std::size_t>& buffers, const std::vector<std::int64_t>& offsets) {
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (!plan.tasks.buffers[buffers[i]].external) uses.emplace(buffers[i], offsets[i]);
    }
  };
  for (auto [index, end] = steps_in(plan, half); index < end; ++index) {
    const algo::Step& step = plan.schedule.steps[index];
    const algo::Task& task = plan.tasks.tasks[step.task];
    add(task.reads, step.reads);
    add(task.writes, step.writes);
    if (task.workspace > 0) uses.emplace(plan.tasks.buffers.size() + step.task, step.workspace);
  }
  return uses;
}

/// Saves only the bytes that cross to backward. Buffers that lie partly on those then need room of their own, so the
/// whole arena is saved where that would pass `most` bytes, or raise the peak by much of what it frees.
[[nodiscard]] inline SplitArena split_arena(const Plan& plan, std::int64_t most) {
  const auto range_of = [&](const std::pair<std::size_t, std::int64_t>& use) {
    const std::vector<algo::Buffer>& buffers = plan.tasks.buffers;
    return ArenaRange::of(use.second, use.first < buffers.size()
                                          ? buffers[use.first].bytes
                                          : plan.tasks.tasks[use.first - buffers.size()].workspace);
  };
  const auto forward = arena_uses(plan, Half::forward);
  const auto backward = arena_uses(plan, Half::backward);
  std::vector<ArenaRange> crossing;
  for (const auto& use : forward) {
    if (backward.contains(use)) crossing.push_back(range_of(use));
  }
  const Excerpt saved(std::move(crossing));
  const auto rest_of = [&](const std::set<std::pair<std::size_t, std::int64_t>>& uses) {
    std::vector<ArenaRange> rest;
    for (const auto& use : uses) {
      if (!saved.find(range_of(use))) rest.push_back(range_of(use));
    }
    return Excerpt(std::move(rest));
  };
  SplitArena split{saved, rest_of(forward), rest_of(backward)};

  const ArenaRange whole = ArenaRange::of(0, plan.schedule.arena_bytes);
  const std::int64_t added = split.peak_bytes() - whole.end;
  if (added <= 0 || (split.peak_bytes() <= most && 2 * added < whole.end - saved.bytes())) return split;
  return {Excerpt(std::vector{whole})};
}

}  // namespace tsched::detail

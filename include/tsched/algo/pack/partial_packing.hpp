#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tsched/algo/pack/problem.hpp"

namespace tsched::detail::packing {

/// The state of the backtracking search: blocks placed from the bottom of an arena of fixed capacity, and those that
/// still wait for a place. A trail of changes lets every move be undone.
class PartialPacking {
 public:
  /// The sections whose state proves that the waiting blocks no longer fit.
  using Conflict = std::optional<Span>;

  explicit PartialPacking(const Problem& problem)
      : blocks_(problem.blocks),
        area_unit_(1 + (problem.least >> 24)),
        live_(problem.sections()),
        first_(problem.sections() + 1, blocks_.size()),
        witness_(problem.sections()),
        floor_(problem.sections()),
        rest_(problem.loads),
        bridges_(problem.sections() + 1),
        conflicts_(problem.sections()),
        lowest_(blocks_.size()),
        ground_(blocks_.size()),
        offsets_(blocks_.size(), unplaced),
        block_conflicts_(blocks_.size()),
        waiting_(std::ssize(blocks_)) {
    for (std::size_t b = blocks_.size(); b-- > 0;) {
      first_[blocks_[b].begin] = b;
      for (std::size_t s = blocks_[b].begin; s < blocks_[b].end; ++s) {
        live_[s].push_back(b);
        witness_[s] = b;
        if (s > blocks_[b].begin) ++bridges_[s];
      }
    }
  }
  PartialPacking(const PartialPacking&) = delete;  // The trail points into this object.
  PartialPacking& operator=(const PartialPacking&) = delete;

  /// Empties the arena. No load may exceed `capacity`.
  void reset(std::int64_t capacity) {
    undo(0);
    capacity_ = capacity;
    std::fill(conflicts_.begin(), conflicts_.end(), 0);
    std::fill(block_conflicts_.begin(), block_conflicts_.end(), 0);
  }

  [[nodiscard]] std::size_t sections() const { return floor_.size(); }
  [[nodiscard]] std::int64_t capacity() const { return capacity_; }
  /// The height of the skyline. Every byte under it is taken by a block, or wasted.
  [[nodiscard]] std::int64_t floor(std::size_t section) const { return floor_[section]; }
  /// The bytes that the section can still afford to waste.
  [[nodiscard]] std::int64_t slack(std::size_t section) const { return capacity_ - floor_[section] - rest_[section]; }
  [[nodiscard]] bool finished(std::size_t section) const { return rest_[section] == 0; }
  /// Whether a waiting block is live in both this section and the one before. If not, the two limit are independent.
  [[nodiscard]] bool bridged(std::size_t section) const { return bridges_[section] > 0; }
  /// How often it ran out of room since the last reset.
  [[nodiscard]] std::int64_t conflicts(std::size_t section) const { return conflicts_[section]; }
  /// The blocks that begin in `span` are those from `first(span.begin)` up to `first(span.end)`.
  [[nodiscard]] std::size_t first(std::size_t section) const { return first_[section]; }

  [[nodiscard]] bool waits(std::size_t block) const { return offsets_[block] == unplaced; }
  /// Where a waiting block would come to rest if dropped, which may be in wasted space.
  [[nodiscard]] std::int64_t ground(std::size_t block) const { return ground_[block]; }
  [[nodiscard]] const std::vector<std::int64_t>& offsets() const { return offsets_; }
  /// How many conflicts each block was left waiting in since the last reset.
  [[nodiscard]] const std::vector<std::int64_t>& block_conflicts() const { return block_conflicts_; }

  [[nodiscard]] bool complete() const { return waiting_ == 0; }
  /// Of the placed blocks, in a unit that cannot overflow.
  [[nodiscard]] std::int64_t area() const { return area_; }
  [[nodiscard]] std::int64_t work() const { return work_; }
  void charge(std::size_t steps) { work_ += static_cast<std::int64_t>(steps); }

  /// Puts a block on the floor, which must be flat under it.
  [[nodiscard]] Conflict place(std::size_t b) {
    const Block& block = blocks_[b];
    set(offsets_[b], floor_[block.begin]);
    set(waiting_, waiting_ - 1);
    set(area_, area_ + block.size / area_unit_ * static_cast<std::int64_t>(block.length()));
    for (std::size_t s = block.begin; s < block.end; ++s) {
      set(rest_[s], rest_[s] - block.size);
      if (s > block.begin) set(bridges_[s], bridges_[s] - 1);
    }
    return raise(block, offsets_[b] + block.size, true);
  }

  /// Leaves `span` empty up to `height`.
  [[nodiscard]] Conflict waste(Span span, std::int64_t height) { return raise(span, height, false); }

  [[nodiscard]] std::size_t mark() const { return trail_.size(); }
  void undo(std::size_t mark) {
    charge(trail_.size() - mark);
    for (; trail_.size() > mark; trail_.pop_back()) *trail_.back().where = trail_.back().was;
  }

 private:
  static constexpr std::int64_t unplaced = -1;

  struct Change {
    std::int64_t* where;
    std::int64_t was;
  };

  void set(std::int64_t& variable, std::int64_t value) {
    trail_.push_back({&variable, variable});
    variable = value;
  }

  Conflict raise(Span span, std::int64_t height, bool solid) {
    for (std::size_t s = span.begin; s < span.end; ++s) set(floor_[s], height);

    Span affected = span;
    const auto lift = [&](std::size_t b) {
      if (!waits(b)) return;
      if (solid && ground_[b] < height) set(ground_[b], height);
      if (lowest_[b] >= height) return;
      set(lowest_[b], height);
      affected.cover(blocks_[b]);
    };
    for (const std::size_t b : live_[span.begin]) lift(b);
    for (std::size_t b = first_[span.begin + 1]; b < first_[span.end]; ++b) lift(b);
    charge(live_[span.begin].size() + first_[span.end] - first_[span.begin] + affected.length());

    for (std::size_t s = affected.begin; s < affected.end; ++s) {
      if (!finished(s) && !can_start(s)) return explain(s);
    }
    return std::nullopt;
  }

  /// The blocks that wait in a section go one above another, so one of them must start low enough for all to fit.
  bool can_start(std::size_t section) {
    const auto low_enough = [&](std::size_t b) { return waits(b) && lowest_[b] <= capacity_ - rest_[section]; };
    if (low_enough(witness_[section])) return true;
    for (const std::size_t b : live_[section]) {
      ++work_;
      if (low_enough(b)) {
        witness_[section] = b;
        return true;
      }
    }
    return false;
  }

  /// Conflict analysis: the sections from `section` to the nearest floors that push all its waiting blocks too high.
  Span explain(std::size_t section) {
    const auto too_high = [&](std::size_t s) { return floor_[s] > capacity_ - rest_[section]; };
    std::size_t left = section, right = section;
    while (left > 0 && !too_high(left)) --left;
    while (right + 1 < sections() && !too_high(right)) ++right;
    charge(right - left + live_[section].size());

    ++conflicts_[section];
    bool left_holds_all = too_high(left), right_holds_all = too_high(right);
    for (const std::size_t b : live_[section]) {
      if (!waits(b)) continue;
      ++block_conflicts_[b];
      left_holds_all &= blocks_[b].begin <= left;
      right_holds_all &= blocks_[b].end > right;
    }
    if (left_holds_all) return {left, section + 1};
    return {right_holds_all ? section : left, right + 1};
  }

  const std::vector<Block>& blocks_;
  std::int64_t area_unit_;
  // By section.
  std::vector<std::vector<std::size_t>> live_;
  std::vector<std::size_t> first_;
  std::vector<std::size_t> witness_;  // the block that last passed `can_start`, and most likely still does
  std::vector<std::int64_t> floor_;
  std::vector<std::int64_t> rest_;  // the bytes of the waiting blocks
  std::vector<std::int64_t> bridges_;
  std::vector<std::int64_t> conflicts_;
  // By block.
  std::vector<std::int64_t> lowest_;  // the highest floor under it
  std::vector<std::int64_t> ground_;
  std::vector<std::int64_t> offsets_;
  std::vector<std::int64_t> block_conflicts_;

  std::vector<Change> trail_;
  std::int64_t waiting_;
  std::int64_t capacity_ = 0;
  std::int64_t area_ = 0;
  std::int64_t work_ = 0;
};

}  // namespace tsched::detail::packing

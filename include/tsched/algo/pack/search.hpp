#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "tsched/algo/pack/partial_packing.hpp"
#include "tsched/algo/pack/priority.hpp"
#include "tsched/algo/pack/problem.hpp"

namespace tsched::detail::packing {

/// A backtracking search for a packing within a given capacity.
///
/// If any packing fits, so does one in which no block can move down, and only those are visited. Each choice takes one
/// section of a valley (a flat stretch of floor between higher ones) and says which block lies on the floor there, or
/// that none does.
class Search {
 public:
  enum class Result : std::uint8_t { found, impossible, undecided };

  struct Limits {
    std::int64_t conflicts;
    /// Counted over all runs.
    std::int64_t work;
  };

  explicit Search(const Problem& problem)
      : blocks_(problem.blocks), partial_(problem), starts_(problem.sections() + 1) {}

  Result run(std::int64_t capacity, const Priorities& priorities, Limits limits) {
    partial_.reset(capacity);
    partial_.charge(20 * blocks_.size());  // for making the priorities
    choices_.clear();
    options_.clear();
    progress_ = 0;
    open(priorities);
    while (partial_.work() < limits.work) {
      if (const PartialPacking::Conflict conflict = advance()) {
        if (!backjump(*conflict)) return Result::impossible;
        if (--limits.conflicts == 0) break;
      } else if (partial_.complete()) {
        return Result::found;
      } else {
        progress_ = std::max(progress_, partial_.area());
        open(priorities);
      }
    }
    return Result::undecided;
  }

  [[nodiscard]] const PartialPacking& partial() const { return partial_; }
  /// The greatest area that the last run placed without a conflict.
  [[nodiscard]] std::int64_t progress() const { return progress_; }

 private:
  struct Valley : Span {
    /// The heights of its floor and of the floor on either side. A side that no block crosses is unbounded.
    std::int64_t floor = 0, left = 0, right = 0;
  };

  /// What a choice decides: one section, or a whole valley if no block can rest in it.
  struct Spot {
    Valley valley;
    Span span;
  };

  struct Option {
    std::size_t block;
    std::int64_t score;
  };

  struct Choice {
    Span spot;
    /// How far the spot is left empty once no block works out there; `unbounded` if that is pointless, or was tried.
    std::int64_t empty_to;
    /// The sections that its options, and the failures of those tried, depend on.
    Span reason;
    /// The sections that the current option changed.
    Span changed;
    std::size_t mark, first_option;
  };

  /// Takes the next option of the newest choice. A choice with none left is itself a conflict.
  PartialPacking::Conflict advance() {
    Choice& choice = choices_.back();
    if (options_.size() > choice.first_option) {
      const std::size_t block = options_.back().block;
      options_.pop_back();
      choice.changed = blocks_[block];
      return partial_.place(block);
    }
    if (const std::int64_t height = choice.empty_to; height != unbounded) {
      choice.empty_to = unbounded;
      choice.changed = choice.spot;
      return partial_.waste(choice.spot, height);
    }
    const Span reason = choice.reason;
    choices_.pop_back();
    return reason;
  }

  /// Conflict-directed backjumping: goes back to the newest choice that had a part in the conflict, so that
  /// independent stretches of time do not multiply each other's work.
  bool backjump(Span conflict) {
    for (; !choices_.empty(); choices_.pop_back()) {
      Choice& choice = choices_.back();
      if (choice.changed.meets(conflict)) {
        choice.reason.cover(conflict);
        partial_.undo(choice.mark);
        return true;
      }
      options_.resize(choice.first_option);
    }
    return false;
  }

  [[nodiscard]] Valley stretch_from(std::size_t begin) const {
    const auto side = [&](std::size_t edge, std::size_t s) {
      return partial_.bridged(edge) ? partial_.floor(s) : unbounded;
    };
    std::size_t end = begin + 1;
    while (partial_.bridged(end) && partial_.floor(end) == partial_.floor(begin)) ++end;
    return {{begin, end}, partial_.floor(begin), side(begin, begin - 1), side(end, end)};
  }

  /// The most constrained spot, which fails first: few blocks to choose from, little slack, many conflicts so far.
  Spot tightest_spot() {
    const std::int64_t hundredth = partial_.capacity() / 100;
    const auto margin = static_cast<double>(hundredth + 1);
    double least_freedom = std::numeric_limits<double>::infinity();
    Spot tightest;
    partial_.charge(partial_.sections());
    for (std::size_t begin = 0; begin < partial_.sections();) {
      const Valley valley = stretch_from(begin);
      begin = valley.end;
      if (partial_.finished(valley.begin) || std::min(valley.left, valley.right) < valley.floor) continue;

      std::fill(starts_.data() + valley.begin, starts_.data() + valley.end + 1, 0);
      bool usable = false;
      for_each_within(valley, [&](std::size_t b) {
        if (partial_.ground(b) != valley.floor) return;
        usable = true;
        ++starts_[blocks_[b].begin];
        --starts_[blocks_[b].end];
      });
      if (!usable) return {valley, valley};

      std::int64_t options = 0;
      for (std::size_t s = valley.begin; s < valley.end; ++s) {
        options += starts_[s];
        const double freedom = static_cast<double>(options) * (static_cast<double>(partial_.slack(s)) + margin) /
                               static_cast<double>(1 + partial_.conflicts(s));
        if (options > 0 && freedom < least_freedom) {
          least_freedom = freedom;
          tightest = {valley, {s, s + 1}};
        }
      }
    }
    return tightest;
  }

  void open(const Priorities& priorities) {
    const Spot spot = tightest_spot();
    const Valley& valley = spot.valley;
    const std::size_t first_option = options_.size();
    std::int64_t empty_to = std::min(valley.left, valley.right);
    std::int64_t filled_to = unbounded;
    for_each_within(valley, [&](std::size_t b) {
      const Block& block = blocks_[b];
      const std::int64_t top = partial_.ground(b) + block.size;
      if (spot.span.contains(block)) filled_to = std::min(filled_to, top);
      if (partial_.ground(b) != valley.floor) return;
      if (!block.meets(spot.span)) {
        empty_to = std::min(empty_to, top);  // It could carry a block that reaches over the spot.
      } else if (!is_symmetric_to_another(b, priorities)) {
        offer({b, priorities[b] + fit_score(block, valley) * (3 * doubling / 2)}, first_option);
      }
    });
    // A hole that a waiting block fits into is never needed: that block could move down into it.
    if (filled_to <= empty_to) empty_to = unbounded;

    const Span reason{valley.begin - (partial_.bridged(valley.begin) ? 1 : 0),
                      valley.end + (partial_.bridged(valley.end) ? 1 : 0)};
    choices_.push_back({spot.span, empty_to, reason, {}, partial_.mark(), first_option});
    partial_.charge(30);
  }

  /// Keeps the newest choice's options sorted, the best last.
  void offer(Option option, std::size_t first_option) {
    std::size_t at = options_.size();
    options_.push_back(option);
    for (; at > first_option && options_[at - 1].score >= option.score; --at) options_[at] = options_[at - 1];
    options_[at] = option;
    partial_.charge(options_.size() - at);
  }

  /// A best-fit score: 1 for each side of the valley that the block touches, or 2 if it also matches its height.
  [[nodiscard]] static std::int64_t fit_score(const Block& block, const Valley& valley) {
    const auto side = [&](bool touches, std::int64_t height) {
      return !touches ? 0 : valley.floor + block.size == height ? 2 : 1;
    };
    return side(block.begin == valley.begin, valley.left) + side(block.end == valley.end, valley.right);
  }

  /// Symmetry breaking: blocks of one lifetime can swap places if they are equal or touch, so only one order is tried.
  bool is_symmetric_to_another(std::size_t b, const Priorities& priorities) {
    const Block& block = blocks_[b];
    partial_.charge(partial_.first(block.begin + 1) - partial_.first(block.begin));
    for (std::size_t twin = partial_.first(block.begin); twin < partial_.first(block.begin + 1); ++twin) {
      if (twin == b || blocks_[twin].end != block.end) continue;
      const bool goes_first = priorities[twin] != priorities[b] ? priorities[twin] > priorities[b] : twin < b;
      if (partial_.waits(twin) ? goes_first && blocks_[twin].size == block.size
                               : !goes_first && partial_.offsets()[twin] + blocks_[twin].size == partial_.ground(b)) {
        return true;
      }
    }
    return false;
  }

  template <std::invocable<std::size_t> Visit>
  void for_each_within(Span span, Visit visit) {
    const std::size_t first = partial_.first(span.begin), last = partial_.first(span.end);
    partial_.charge(last - first + span.length());
    for (std::size_t b = first; b < last; ++b) {
      if (partial_.waits(b) && blocks_[b].end <= span.end) visit(b);
    }
  }

  const std::vector<Block>& blocks_;
  PartialPacking partial_;
  std::vector<Choice> choices_;
  std::vector<Option> options_;       // those not yet tried, of all open choices
  std::vector<std::int64_t> starts_;  // scratch: by section, the options that begin there less those that end
  std::int64_t progress_ = 0;
};

}  // namespace tsched::detail::packing

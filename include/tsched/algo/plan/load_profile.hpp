#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace tsched::detail::planning {

/// The load (live bytes) at each slot, as a segment tree of prefix-sum maxima over the change at each slot. The tree
/// is updated lazily, because a search makes a few changes, asks for the peak once, and mostly undoes them.
class LoadProfile {
 public:
  explicit LoadProfile(std::size_t slots = 1) {
    std::size_t count = (slots + leaf_slots - 1) / leaf_slots;
    changes_.resize(count * leaf_slots);
    for (;; count = (count + fanout - 1) / fanout) {
      const std::size_t padded = (count + fanout - 1) / fanout * fanout;
      levels_.push_back({std::vector<Span>(padded), std::vector<Mark>(padded), {}});
      if (count <= 1) break;
    }
  }

  /// Adds to the load at `slot` and at all later ones.
  void add_from(std::size_t slot, std::int64_t bytes) {
    changes_[slot] += bytes;
    levels_.front().mark(slot / leaf_slots);
    ++work_;
  }

  /// Where `bytes` were added from `from` on, adds them from `to` on instead.
  void move(std::size_t from, std::size_t to, std::int64_t bytes) {
    add_from(from, -bytes);
    add_from(to, bytes);
  }

  [[nodiscard]] std::int64_t peak() {
    repair();
    return levels_.back().spans.front().peak;
  }

  /// The middle slot of the leaf where the load is highest.
  [[nodiscard]] std::size_t peak_slot() {
    std::int64_t wanted = peak();
    std::size_t span = 0;
    for (std::size_t depth = levels_.size() - 1; depth-- > 0;) {
      const std::vector<Span>& spans = levels_[depth].spans;
      for (span *= fanout; spans[span].peak != wanted; ++span) wanted -= spans[span].change;
    }
    return span * leaf_slots + leaf_slots / 2;
  }

  /// How far each leaf's peak is above `cap`, summed. Unlike the overall peak, it falls when any one leaf improves.
  /// The sum stops once it passes `enough`.
  [[nodiscard]] double excess(std::int64_t cap, double enough) {
    if (peak() <= cap) return 0;
    double sum = 0;
    add_excess(levels_.size() - 1, 0, cap, enough, sum);
    return sum;
  }

  /// Grows with the time spent here, and is the same on every machine.
  [[nodiscard]] std::int64_t work() const { return work_; }

 private:
  static constexpr std::size_t leaf_slots = 16;
  static constexpr std::size_t fanout = 8;

  /// The net change over some slots, and the highest load in them, both counted from the load before them.
  struct Span {
    std::int64_t change = 0;
    std::int64_t peak = 0;
  };

  enum class Mark : std::uint8_t { clean, stale };

  struct Level {
    std::vector<Span> spans;
    std::vector<Mark> marks;
    std::vector<std::size_t> stale;

    void mark(std::size_t span) {
      if (marks[span] == Mark::stale) return;
      marks[span] = Mark::stale;
      stale.push_back(span);
    }
  };

  [[nodiscard]] Span sum_of_slots(std::size_t leaf) const {
    const std::int64_t* changes = &changes_[leaf * leaf_slots];
    Span sum{0, changes[0]};
    for (std::size_t i = 0; i < leaf_slots; ++i) sum.peak = std::max(sum.peak, sum.change += changes[i]);
    return sum;
  }

  [[nodiscard]] static Span sum_of_spans(const Span* spans) {
    Span sum = spans[0];
    for (std::size_t i = 1; i < fanout; ++i) {
      sum = {sum.change + spans[i].change, std::max(sum.peak, sum.change + spans[i].peak)};
    }
    return sum;
  }

  /// `room` is the cap less the load before the span.
  void add_excess(std::size_t depth, std::size_t span, std::int64_t room, double enough, double& sum) {
    if (depth == 0) {
      sum += static_cast<double>(levels_[0].spans[span].peak - room);
      return;
    }
    ++work_;
    for (std::size_t i = span * fanout; i < (span + 1) * fanout && sum <= enough; ++i) {
      const Span child = levels_[depth - 1].spans[i];
      if (child.peak > room) add_excess(depth - 1, i, room, enough, sum);
      room -= child.change;
    }
  }

  void repair() {
    for (std::size_t depth = 0; depth < levels_.size(); ++depth) {
      Level& level = levels_[depth];
      for (const std::size_t i : level.stale) {
        level.spans[i] = depth == 0 ? sum_of_slots(i) : sum_of_spans(&levels_[depth - 1].spans[i * fanout]);
        level.marks[i] = Mark::clean;
        if (depth + 1 < levels_.size()) levels_[depth + 1].mark(i / fanout);
      }
      work_ += std::ssize(level.stale);
      level.stale.clear();
    }
  }

  std::vector<std::int64_t> changes_;
  /// Leaves first.
  std::vector<Level> levels_;
  std::int64_t work_ = 0;
};

}  // namespace tsched::detail::planning

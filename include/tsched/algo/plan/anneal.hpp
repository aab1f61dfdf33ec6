#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "tsched/algo/plan/moves.hpp"
#include "tsched/algo/plan/sequence.hpp"

namespace tsched::detail::planning {

/// A sequence of runs, with its most live bytes and the price of its extra runs.
struct Draft {
  Indices tasks{};
  std::int64_t peak = 0;
  std::int64_t price = 0;
  std::int64_t extra_runs = 0;

  [[nodiscard]] static Draft of(Sequence& sequence) {
    return {sequence.tasks(), sequence.load().peak(), sequence.price(), sequence.extra_runs()};
  }
};

/// Simulated annealing for the cheapest sequence whose live bytes stay within a goal. Bytes over it are allowed, but
/// fined. The fine rises while there are any and falls while there are none, so it finds out what a byte is worth.
class Annealer {
 public:
  Annealer(const RerunRules& rules, const Draft& start, std::int64_t goal, std::uint64_t seed)
      : rules_(rules),
        sequence_(rules, start.tasks),
        random_(seed),
        moves_(rules, sequence_, random_),
        goal_(goal),
        descent_(std::max<std::int64_t>(0, start.peak - goal)),
        best_(start),
        typical_bytes_(root_mean_square(rules.bytes) + 1),
        fine_(0.1 * typical_price() / typical_bytes_) {}

  /// The cheapest sequence found within the goal, or failing that the one with the lowest peak.
  [[nodiscard]] Draft run(std::int64_t work) && {
    const std::int64_t start = spent();
    std::int64_t respaced = start;
    for (double progress = 0; progress < 1 && (best_.peak > goal_ || best_.price > 0);) {
      prepare(progress);
      for (int i = 0; i < batch; ++i) step();
      // Runs crowd together as they move, until none can be put between them.
      if (spent() - respaced > work_between_respacings * std::ssize(best_.tasks)) {
        sequence_.assign(sequence_.tasks());
        respaced = spent();
      }
      const double now = static_cast<double>(spent() - start) / static_cast<double>(work);
      adjust_fine(now - std::exchange(progress, now));
    }
    remember();
    return pruned();
  }

 private:
  static constexpr int batch = 32;
  static constexpr std::int64_t work_between_respacings = 400;
  /// Temperatures, as fractions of the price of a typical extra run.
  static constexpr double first_heat = 0.6;
  static constexpr double last_heat = 0.018;
  /// Keeps a search whose fine dwarfs every price from freezing.
  static constexpr double heat_in_bytes = 0.03;
  /// A slight pull toward short lifetimes, which pack better and stay in cache.
  static constexpr double tidiness = 0.02;
  static constexpr double unlimited = std::numeric_limits<double>::infinity();

  [[nodiscard]] static double root_mean_square(const std::vector<std::int64_t>& sizes) {
    double squares = 0;
    for (const std::int64_t size : sizes) squares += static_cast<double>(size) * static_cast<double>(size);
    return std::sqrt(squares / static_cast<double>(sizes.size() + 1));
  }

  [[nodiscard]] std::int64_t spent() const { return sequence_.work() + moves_.work() + 3 * steps_; }

  [[nodiscard]] double typical_price() const {
    return static_cast<double>(rules_.least_price) +
           static_cast<double>(best_.price) / static_cast<double>(std::max<std::int64_t>(1, best_.extra_runs));
  }

  /// The cap comes down over the first fifth of the search, so that the cheapest relief is found first. It never gets
  /// more than a few buffers ahead of the peak, because a wide excess is slow to add up.
  void prepare(double progress) {
    LoadProfile& load = sequence_.load();
    const double above_goal = std::max(0.0, 1 - 5 * progress) * static_cast<double>(descent_);
    const double lead = std::min(4 * typical_bytes_, static_cast<double>(load.peak()));
    cap_ = std::max(goal_ + static_cast<std::int64_t>(above_goal), load.peak() - static_cast<std::int64_t>(lead));
    excess_ = load.excess(cap_, unlimited);
    const double heat = first_heat * std::pow(last_heat / first_heat, progress);
    temperature_ = heat * (typical_price() + heat_in_bytes * fine_ * typical_bytes_);
    moves_.aim_at(load.peak_slot());
  }

  /// Fast enough to cross the whole range of prices twice in one search.
  void adjust_fine(double elapsed) {
    const double factor = 1 + std::min(60 * elapsed, 0.5);
    const double lowest = 1e-3 / typical_bytes_;
    const double highest = 1e4 * static_cast<double>(RerunRules::whole_work) / typical_bytes_;
    fine_ = std::clamp(excess_ > 0 ? fine_ * factor : fine_ / factor, lowest, highest);
  }

  void step() {
    ++steps_;
    const std::int64_t price = sequence_.price();
    const std::size_t kind = random_.below(16);
    const bool reorders = kind < 7;
    const bool moved = kind < 3    ? moves_.shift()
                       : reorders  ? moves_.carry()
                       : kind < 12 ? moves_.remake()
                       : kind < 14 ? moves_.drop()
                                   : moves_.drop() && moves_.remake();
    if (moved && sequence_.settle() && accepts(sequence_.price() - price, reorders ? sequence_.area_change() : 0)) {
      sequence_.commit();
      // A copy takes as long as the sequence is, so not every gain is copied.
      if (steps_ - remembered_ > std::ssize(best_.tasks) / 8) remember();
    } else {
      sequence_.roll_back();
    }
  }

  /// The die is cast first, so that a hopeless edit is dropped before its excess is added up.
  [[nodiscard]] bool accepts(std::int64_t price_change, double area_change) {
    const double luck = -std::log(random_.fraction()) - tidiness * area_change / (typical_bytes_ * Sequence::spacing);
    const double allowed = excess_ + (temperature_ * luck - static_cast<double>(price_change)) / fine_;
    if (allowed < 0) return false;
    const double excess = sequence_.load().excess(cap_, allowed);
    if (excess > allowed) return false;
    excess_ = excess;
    return true;
  }

  void remember() {
    const auto rank = [&](std::int64_t peak, std::int64_t price) { return std::pair(std::max(peak, goal_), price); };
    if (rank(sequence_.load().peak(), sequence_.price()) >= rank(best_.peak, best_.price)) return;
    best_ = Draft::of(sequence_);
    remembered_ = steps_;
  }

  /// The best sequence, less the extra runs that it can do without, the dearest first.
  [[nodiscard]] Draft pruned() {
    sequence_.assign(best_.tasks);
    const auto extra = [&](std::size_t slot) {
      return sequence_.occupied(slot) && sequence_.has_extra_run(sequence_.task_at(slot));
    };
    std::vector<std::pair<std::int64_t, std::size_t>> dearest;
    for (std::size_t slot = 0; slot < sequence_.slots(); ++slot) {
      if (extra(slot)) dearest.emplace_back(-rules_.prices[sequence_.task_at(slot)], slot);
    }
    std::sort(dearest.begin(), dearest.end());
    for (const auto& [saving, slot] : dearest) {
      if (!extra(slot)) continue;
      sequence_.remove(slot);
      const bool fits = sequence_.settle() && sequence_.load().peak() <= std::max(goal_, best_.peak);
      fits ? sequence_.commit() : sequence_.roll_back();
    }
    return Draft::of(sequence_);
  }

  const RerunRules& rules_;
  Sequence sequence_;
  Random random_;
  Moves moves_;
  std::int64_t goal_;
  /// From the starting peak down to the goal.
  std::int64_t descent_;
  Draft best_;
  double typical_bytes_;
  /// The price of one byte of excess.
  double fine_;
  /// What excess is measured from for now: the goal, or above it.
  std::int64_t cap_ = 0;
  double excess_ = 0;
  double temperature_ = 0;
  std::int64_t steps_ = 0;
  std::int64_t remembered_ = 0;
};

}  // namespace tsched::detail::planning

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

/// A sequence of runs, with its peak of live bytes and the price of its rematerialization.
struct Solution {
  Indices tasks{};
  std::int64_t peak = 0;
  std::int64_t price = 0;
  std::int64_t extra_runs = 0;

  [[nodiscard]] static Solution of(Sequence& sequence) {
    return {sequence.tasks(), sequence.load().peak(), sequence.price(), sequence.extra_runs()};
  }
};

/// Simulated annealing for the cheapest sequence whose live bytes stay within a goal. The goal is a soft constraint:
/// each byte over it costs a penalty, which rises while the goal is missed and falls while it is met.
class Annealer {
 public:
  Annealer(const RerunRules& rules, const Solution& start, std::int64_t goal, std::uint64_t seed)
      : rules_(rules),
        sequence_(rules, start.tasks),
        random_(seed),
        moves_(rules, sequence_, random_),
        goal_(goal),
        descent_(std::max<std::int64_t>(0, start.peak - goal)),
        best_(start),
        typical_bytes_(root_mean_square(rules.bytes) + 1),
        penalty_(0.1 * typical_price() / typical_bytes_) {}

  /// The cheapest sequence found within the goal, or failing that the one with the lowest peak.
  [[nodiscard]] Solution run(std::int64_t work) && {
    const std::int64_t start = spent();
    std::int64_t respaced = start;
    for (double progress = 0; progress < 1 && (best_.peak > goal_ || best_.price > 0);) {
      prepare(progress);
      for (int i = 0; i < batch; ++i) step();
      // Moves use up the vacant slots between runs, so space the runs evenly again now and then.
      if (spent() - respaced > work_between_respacings * std::ssize(best_.tasks)) {
        sequence_.assign(sequence_.tasks());
        respaced = spent();
      }
      const double now = static_cast<double>(spent() - start) / static_cast<double>(work);
      adjust_penalty(now - std::exchange(progress, now));
    }
    save_if_best();
    return pruned();
  }

 private:
  static constexpr int batch = 32;
  static constexpr std::int64_t work_between_respacings = 400;
  /// Temperatures, as fractions of the price of a typical extra run.
  static constexpr double first_temperature = 0.6;
  static constexpr double last_temperature = 0.018;
  /// Adds this share of a typical buffer's penalty to that price, so that a high penalty does not freeze the search.
  static constexpr double penalty_share = 0.03;
  /// A slight pull toward short lifetimes, which pack better and stay in cache.
  static constexpr double lifetime_weight = 0.02;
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

  /// Sets the cap and the temperature for a batch. The cap falls to the goal over the first fifth of the search, so the
  /// cheapest savings come first. It stays within a few buffers of the peak, since a wide excess is slow to sum.
  void prepare(double progress) {
    LoadProfile& load = sequence_.load();
    const double above_goal = std::max(0.0, 1 - 5 * progress) * static_cast<double>(descent_);
    const double margin = std::min(4 * typical_bytes_, static_cast<double>(load.peak()));
    cap_ = std::max(goal_ + static_cast<std::int64_t>(above_goal), load.peak() - static_cast<std::int64_t>(margin));
    excess_ = load.excess(cap_, unlimited);
    const double cooling = first_temperature * std::pow(last_temperature / first_temperature, progress);
    temperature_ = cooling * (typical_price() + penalty_share * penalty_ * typical_bytes_);
    moves_.focus_on(load.peak_slot());
  }

  /// Changes the penalty geometrically, fast enough to cross its whole range twice in one search.
  void adjust_penalty(double elapsed) {
    const double factor = 1 + std::min(60 * elapsed, 0.5);
    const double lowest = 1e-3 / typical_bytes_;
    const double highest = 1e4 * static_cast<double>(RerunRules::whole_work) / typical_bytes_;
    penalty_ = std::clamp(excess_ > 0 ? penalty_ * factor : penalty_ / factor, lowest, highest);
  }

  void step() {
    ++steps_;
    const std::int64_t price = sequence_.price();
    const std::size_t kind = random_.below(16);
    const bool reorders = kind < 7;
    const bool moved = kind < 3    ? moves_.shift()
                       : reorders  ? moves_.shift_group()
                       : kind < 12 ? moves_.rematerialize()
                       : kind < 14 ? moves_.drop()
                                   : moves_.drop() && moves_.rematerialize();
    if (moved && sequence_.prune_and_check() &&
        accepts(sequence_.price() - price, reorders ? sequence_.area_change() : 0)) {
      sequence_.commit();
      // Saving the best takes time linear in the sequence, so it is not done at every step.
      if (steps_ - saved_at_ > std::ssize(best_.tasks) / 8) save_if_best();
    } else {
      sequence_.roll_back();
    }
  }

  /// The Metropolis test. The random number is drawn first, so that summing the excess can stop once the move has lost.
  [[nodiscard]] bool accepts(std::int64_t price_change, double area_change) {
    const double tolerance =
        -std::log(random_.fraction()) - lifetime_weight * area_change / (typical_bytes_ * Sequence::spacing);
    const double allowed = excess_ + (temperature_ * tolerance - static_cast<double>(price_change)) / penalty_;
    if (allowed < 0) return false;
    const double excess = sequence_.load().excess(cap_, allowed);
    if (excess > allowed) return false;
    excess_ = excess;
    return true;
  }

  void save_if_best() {
    const auto rank = [&](std::int64_t peak, std::int64_t price) { return std::pair(std::max(peak, goal_), price); };
    if (rank(sequence_.load().peak(), sequence_.price()) >= rank(best_.peak, best_.price)) return;
    best_ = Solution::of(sequence_);
    saved_at_ = steps_;
  }

  /// The best sequence, without the extra runs that its peak does not need. The costliest are tried first.
  [[nodiscard]] Solution pruned() {
    sequence_.assign(best_.tasks);
    const auto extra = [&](std::size_t slot) {
      return sequence_.occupied(slot) && sequence_.has_extra_run(sequence_.task_at(slot));
    };
    std::vector<std::pair<std::int64_t, std::size_t>> costliest;
    for (std::size_t slot = 0; slot < sequence_.slots(); ++slot) {
      if (extra(slot)) costliest.emplace_back(-rules_.prices[sequence_.task_at(slot)], slot);
    }
    std::sort(costliest.begin(), costliest.end());
    for (const auto& [saving, slot] : costliest) {
      if (!extra(slot)) continue;
      sequence_.remove(slot);
      const bool fits = sequence_.prune_and_check() && sequence_.load().peak() <= std::max(goal_, best_.peak);
      fits ? sequence_.commit() : sequence_.roll_back();
    }
    return Solution::of(sequence_);
  }

  const RerunRules& rules_;
  Sequence sequence_;
  Random random_;
  Moves moves_;
  std::int64_t goal_;
  /// From the starting peak down to the goal.
  std::int64_t descent_;
  Solution best_;
  double typical_bytes_;
  /// The price of one byte of excess.
  double penalty_;
  /// Live bytes above it are the excess. It is never below the goal.
  std::int64_t cap_ = 0;
  double excess_ = 0;
  double temperature_ = 0;
  std::int64_t steps_ = 0;
  std::int64_t saved_at_ = 0;
};

}  // namespace tsched::detail::planning

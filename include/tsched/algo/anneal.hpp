#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "tsched/algo/moves.hpp"
#include "tsched/algo/sequence.hpp"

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

/// Simulated annealing for the cheapest sequence under a cap on live bytes. Bytes over the cap are allowed but fined.
/// The fine rises while there are any and falls while there are none, so it finds what a byte is worth by itself.
class Annealer {
 public:
  Annealer(const RerunRules& rules, const Draft& start, std::int64_t cap, std::uint64_t seed)
      : rules_(rules),
        sequence_(rules, start.tasks),
        random_(seed),
        moves_(rules, sequence_, random_),
        goal_(cap),
        start_peak_(std::max(start.peak, cap)),
        best_(start) {
    double bytes = 0, squares = 0;
    for (const std::int64_t size : rules.bytes) {
      bytes += static_cast<double>(size);
      squares += 1.0 * size * size;
    }
    typical_bytes_ = bytes > 0 ? std::sqrt(squares / rules.bytes.size()) : 1;
    fine_ = typical_price() / typical_bytes_ * 0.1;
  }

  /// The cheapest sequence found under the cap, or failing that the one with the lowest peak.
  [[nodiscard]] Draft run(std::int64_t work) && {
    const std::int64_t start = spent();
    const std::int64_t respacing = 2000 + 400 * std::ssize(best_.tasks);
    std::int64_t respaced = start;
    for (std::int64_t now = start; now < start + work && !(best_.peak <= goal_ && best_.price == 0);) {
      set_progress(static_cast<double>(now - start) / static_cast<double>(work));
      for (int i = 0; i < batch; ++i) step();
      const double elapsed = static_cast<double>(spent() - now) / static_cast<double>(work);
      const double factor = 1 + std::min(100 * elapsed, 0.5);
      fine_ = std::clamp(excess_ > 0 ? fine_ * factor : fine_ / factor, 1e-3 / typical_bytes_,
                         1e4 * RerunRules::whole_work / typical_bytes_);
      if (now = spent(); now - respaced > respacing) {
        sequence_.assign(sequence_.tasks());
        respaced = now;
      }
    }
    remember();
    return pruned();
  }

 private:
  static constexpr int batch = 32;
  static constexpr double unlimited = std::numeric_limits<double>::infinity();

  [[nodiscard]] std::int64_t spent() const { return sequence_.work() + 3 * steps_; }

  [[nodiscard]] double typical_price() const {
    return static_cast<double>(rules_.least_price + best_.price / std::max<std::int64_t>(1, best_.extra_runs));
  }

  /// The cap comes down by degrees, so that the cheapest relief is found first.
  void set_progress(double progress) {
    const double left = std::max(0.0, 1 - progress / 0.3);
    cap_ = goal_ + static_cast<std::int64_t>(left * static_cast<double>(start_peak_ - goal_));
    heat_ = 0.3 * std::pow(0.01, progress);
    excess_ = sequence_.load().excess(cap_, unlimited);
  }

  void step() {
    ++steps_;
    const std::int64_t price = sequence_.price();
    const std::size_t kind = random_.below(16);
    const bool reorders = kind < 7;
    const bool moved = kind < 6    ? moves_.shift()
                       : reorders  ? moves_.carry()
                       : kind < 12 ? moves_.remake()
                       : kind < 14 ? moves_.drop()
                                   : moves_.drop() && moves_.remake();
    if (!moved || !sequence_.settle()) return sequence_.roll_back();

    double luck = -std::log(random_.fraction());
    if (reorders) luck -= sequence_.area_change() / (typical_bytes_ * Sequence::spacing) * 0.3;
    const double temperature = heat_ * (typical_price() + 0.1 * fine_ * typical_bytes_);
    const double allowed = excess_ + (temperature * luck - static_cast<double>(sequence_.price() - price)) / fine_;
    const double excess = allowed < 0 ? unlimited : sequence_.load().excess(cap_, allowed);
    if (excess > allowed) return sequence_.roll_back();
    excess_ = excess;
    sequence_.commit();
    // A copy takes as long as the sequence, so it is not made at every gain.
    if (steps_ - remembered_ > std::ssize(best_.tasks) / 8) remember();
  }

  void remember() {
    const std::int64_t peak = sequence_.load().peak();
    const auto rank = [&](std::int64_t bytes, std::int64_t price) { return std::pair(std::max(bytes, goal_), price); };
    if (rank(peak, sequence_.price()) >= rank(best_.peak, best_.price)) return;
    best_ = Draft::of(sequence_);
    remembered_ = steps_;
  }

  /// The best sequence, without the extra runs that it can do without, the dearest first.
  [[nodiscard]] Draft pruned() {
    sequence_.assign(best_.tasks);
    Indices slots;
    for (std::size_t slot = 0; slot < sequence_.slots(); ++slot) {
      if (sequence_.occupied(slot) && sequence_.has_extra_run(sequence_.task_at(slot))) slots.push_back(slot);
    }
    const auto price = [&](std::size_t slot) { return std::pair(rules_.prices[sequence_.task_at(slot)], slot); };
    std::sort(slots.begin(), slots.end(), [&](std::size_t a, std::size_t b) { return price(a) > price(b); });
    for (const std::size_t slot : slots) {
      if (!sequence_.occupied(slot) || !sequence_.has_extra_run(sequence_.task_at(slot))) continue;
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
  std::int64_t start_peak_;
  Draft best_;
  double typical_bytes_ = 1;
  std::int64_t cap_ = 0;
  double excess_ = 0;
  /// The price of one byte of excess.
  double fine_ = 1;
  double heat_ = 1;
  std::int64_t steps_ = 0;
  std::int64_t remembered_ = 0;
};

}  // namespace tsched::detail::planning

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/algo/plan/anneal.hpp"
#include "tsched/algo/plan/serial_plan.hpp"
#include "tsched/algo/ranges.hpp"
#include "tsched/core/budget_error.hpp"

namespace tsched::detail::planning {

struct Fit {
  SerialPlan plan;
  /// A sequence with a lower peak. On several streams, the memory that it frees may save more time than it adds.
  std::optional<Indices> lower_peak{};
};

/// Rematerialization: reorders and repeats tasks until the packed arena fits the budget.
///
/// Each round anneals under a cap on live bytes that is 1/12 below the last round's peak, until a result fits.
/// Bisection between the last two rounds then looks for a cheaper plan. The budget is never used as a cap: it only says
/// which results fit. So the arena never grows as the budget shrinks, and a size that was found once is found again.
class BudgetFitter {
 public:
  BudgetFitter(const Problem& problem, const Indices& order, const algo::ScheduleOptions& options)
      : problem_(problem), rules_(problem, order), options_(options), budget_(options.budget.value_or(no_limit)) {
    Sequence sequence(rules_, order);
    rounds_.push_back(Solution::of(sequence));
  }

  /// The starting order is known not to fit.
  [[nodiscard]] Fit run() && {
    do {
      while (lower_cap()) {
        if (std::optional<SerialPlan> plan = fitting(rounds_.back())) return bisect(std::move(*plan));
      }
    } while (!std::exchange(allows_reluctant_, true) && rules_.allow(algo::Rerun::reluctant));
    const std::int64_t least = least_arena();
    throw BudgetError(cat("no plan fits the budget of ", budget_, " bytes: the least found is ", least), least);
  }

 private:
  /// Later rounds lower the cap by 1/6 and search half as long: budgets that low are rare, and mostly impossible.
  static constexpr std::size_t fine_rounds = 10;
  /// Bounds the time and memory of the search. A plan with so many runs for each task is of little use.
  static constexpr std::size_t most_runs_each = 8;

  [[nodiscard]] std::int64_t work() const {
    const auto tasks = std::ssize(problem_.order);
    // A small graph needs few moves. In a large one, each move is slower and matters less to the total.
    const std::int64_t small = 20'000 + 2000 * tasks * std::min<std::int64_t>(tasks, 1000);
    const std::int64_t large = 25'000'000'000 / (tasks + 1);
    const std::int64_t normal = std::min({small, std::int64_t{10'000'000}, large});
    return (options_.effort == algo::Effort::high ? 2 : 1) * std::max<std::int64_t>(normal, 140 * tasks);
  }

  [[nodiscard]] int bisections() const {
    return options_.effort == algo::Effort::high ? 4 : problem_.order.size() > large_graph ? 2 : 3;
  }

  [[nodiscard]] Solution search(const Solution& start, std::int64_t cap, std::int64_t work) {
    return Annealer(rules_, start, cap, ++searches_).run(work);
  }

  /// Runs one more round under a lower cap. Returns false if the peak cannot be lowered further.
  bool lower_cap() {
    const Solution& last = rounds_.back();
    if (std::exchange(stalled_, false) || last.peak <= rules_.least_peak) return false;
    const bool fine = rounds_.size() <= fine_rounds;
    const std::int64_t effort = fine ? work() : work() / 2;
    cap_ = std::max(rules_.least_peak, last.peak - ceil_div(last.peak, fine ? 12 : 6));
    Solution next = search(last, cap_, effort);
    if (next.peak >= last.peak) return false;
    stalled_ =
        next.peak > last.peak - (last.peak - cap_) / 8 || next.tasks.size() > most_runs_each * rules_.needs.size();
    // A search that missed its cap minimized only the peak, so search again at that peak for a lower price.
    if (next.peak > cap_) next = search(next, cap_ = next.peak, effort / 2);
    rounds_.push_back(std::move(next));
    return true;
  }

  [[nodiscard]] std::optional<SerialPlan> fitting(const Solution& solution) const {
    std::optional<SerialPlan> plan = pack_sequence(problem_, solution.tasks, budget_);
    if (plan && plan->layout.bytes > budget_) plan.reset();
    return plan;
  }

  /// Looks for a cheaper plan between the last round, which fits, and the one before it.
  [[nodiscard]] Fit bisect(SerialPlan plan) {
    Solution fits = rounds_.back();
    std::int64_t low = cap_;
    std::int64_t high = rounds_[rounds_.size() - 2].peak;
    for (int left = bisections(); left > 0 && fits.price > 0 && high - low > 1; --left) {
      const std::int64_t middle = low + (high - low) / 2;
      Solution solution = search(fits, middle, work());
      if (solution.price >= fits.price) {
        low = middle;
      } else if (std::optional<SerialPlan> cheaper = fitting(solution)) {
        // Even if it packs better, its arena must not be smaller than the one that a smaller budget would get.
        cheaper->layout.bytes = std::max(cheaper->layout.bytes, plan.layout.bytes);
        plan = std::move(*cheaper);
        fits = std::move(solution);
        low = middle;
      } else {
        high = middle;
      }
    }
    if (options_.streams == 1) return {std::move(plan)};
    // Enough room for the gaps that packing leaves. They are wider in a large graph, which is packed greedily.
    const std::int64_t lower_goal = grown(fits.peak, fits.tasks.size() > large_graph ? -0.12 : -0.07);
    return {std::move(plan), search(fits, std::max(rules_.least_peak, lower_goal), work()).tasks};
  }

  [[nodiscard]] std::int64_t least_arena() const {
    std::int64_t least = no_limit;
    for (const Solution& round : views::reverse(rounds_)) {
      if (const auto plan = pack_sequence(problem_, round.tasks, least - 1)) {
        least = std::min(least, plan->layout.bytes);
      }
    }
    return least;
  }

  const Problem& problem_;
  RerunRules rules_;
  const algo::ScheduleOptions& options_;
  std::int64_t budget_;
  std::vector<Solution> rounds_;
  /// The last round's.
  std::int64_t cap_ = 0;
  std::uint64_t searches_ = 0;
  bool stalled_ = false;
  bool allows_reluctant_ = false;
};

[[nodiscard]] inline Fit fit_budget(const Problem& problem, const Indices& order,
                                    const algo::ScheduleOptions& options) {
  const std::int64_t budget = options.budget.value_or(no_limit);
  std::optional<SerialPlan> plan = pack_sequence(problem, order, budget);
  if (plan && plan->layout.bytes <= budget) return {std::move(*plan)};
  return BudgetFitter(problem, order, options).run();
}

}  // namespace tsched::detail::planning

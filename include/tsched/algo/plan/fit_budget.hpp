#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/algo/plan/anneal.hpp"
#include "tsched/algo/plan/serial_plan.hpp"
#include "tsched/core/budget_error.hpp"

namespace tsched::detail::planning {

struct Fit {
  SerialPlan plan;
  /// A sequence with a lower peak. The memory it leaves may buy more concurrency than its extra runs cost.
  std::optional<Indices> leaner{};
};

/// Reorders and recomputes until the packed arena fits.
///
/// The budget is never what a search aims at. A ladder of ever lower caps is searched until a rung fits, and the gap
/// above that rung is then halved a few times. Every budget walks this same tree and only chooses the turns. So the
/// arena never grows as the budget shrinks, and a size that was once found is found again.
class BudgetFitter {
 public:
  BudgetFitter(const Problem& problem, const Indices& order, const algo::ScheduleOptions& options)
      : problem_(problem), rules_(problem, order), options_(options), budget_(options.budget.value_or(no_limit)) {
    Sequence sequence(rules_, order);
    rungs_.push_back(Draft::of(sequence));
  }

  /// The starting order is known not to fit.
  [[nodiscard]] Fit run() && {
    do {
      while (descend()) {
        if (std::optional<SerialPlan> plan = fitting(rungs_.back())) return refined(std::move(*plan));
      }
    } while (!std::exchange(reluctant_too_, true) && rules_.allow(algo::Rerun::reluctant));
    const std::int64_t least = least_arena();
    throw BudgetError(cat("no plan fits the budget of ", budget_, " bytes: the least found is ", least), least);
  }

 private:
  /// Rungs from here on are further apart and searched less: budgets that low are rare, and mostly impossible.
  static constexpr std::size_t fine_rungs = 10;
  /// Bounds the time and memory of the search. A plan with so many runs for each task is of little use.
  static constexpr std::size_t most_runs_each = 8;

  [[nodiscard]] std::int64_t work() const {
    const auto tasks = std::ssize(problem_.order);
    // A small graph needs little. A large one misses the cache more, and averages out what each choice leaves behind.
    const std::int64_t small = 20'000 + 2000 * tasks * std::min<std::int64_t>(tasks, 1000);
    const std::int64_t large = 25'000'000'000 / (tasks + 1);
    const std::int64_t normal = std::min({small, std::int64_t{10'000'000}, large});
    return (options_.effort == algo::Effort::high ? 2 : 1) * std::max<std::int64_t>(normal, 140 * tasks);
  }

  [[nodiscard]] int halvings() const {
    return options_.effort == algo::Effort::high ? 4 : problem_.order.size() > large_graph ? 2 : 3;
  }

  [[nodiscard]] Draft search(const Draft& start, std::int64_t cap, std::int64_t work) {
    return Annealer(rules_, start, cap, ++searches_).run(work);
  }

  /// Adds a rung, unless no lower peak is found.
  bool descend() {
    const Draft& top = rungs_.back();
    if (std::exchange(stalled_, false) || top.peak <= rules_.least_peak) return false;
    const bool fine = rungs_.size() <= fine_rungs;
    const std::int64_t effort = fine ? work() : work() / 2;
    cap_ = std::max(rules_.least_peak, top.peak - ceil_div(top.peak, fine ? 12 : 6));
    Draft next = search(top, cap_, effort);
    if (next.peak >= top.peak) return false;
    stalled_ = next.peak > top.peak - (top.peak - cap_) / 8 || next.tasks.size() > most_runs_each * rules_.needs.size();
    // A search that missed its cap has paid no heed to the price.
    if (next.peak > cap_) next = search(next, cap_ = next.peak, effort / 2);
    rungs_.push_back(std::move(next));
    return true;
  }

  [[nodiscard]] std::optional<SerialPlan> fitting(const Draft& draft) const {
    std::optional<SerialPlan> plan = pack_sequence(problem_, draft.tasks, budget_);
    if (plan && plan->layout.bytes > budget_) plan.reset();
    return plan;
  }

  /// Looks for a cheaper plan between the last rung, which fits, and the one above it.
  [[nodiscard]] Fit refined(SerialPlan plan) {
    Draft fits = rungs_.back();
    std::int64_t low = cap_;
    std::int64_t high = rungs_[rungs_.size() - 2].peak;
    for (int left = halvings(); left > 0 && fits.price > 0 && high - low > 1; --left) {
      const std::int64_t middle = low + (high - low) / 2;
      Draft draft = search(fits, middle, work());
      if (draft.price >= fits.price) {
        low = middle;
      } else if (std::optional<SerialPlan> cheaper = fitting(draft)) {
        // Luck in packing must not put this below the plan of a smaller budget.
        cheaper->layout.bytes = std::max(cheaper->layout.bytes, plan.layout.bytes);
        plan = std::move(*cheaper);
        fits = std::move(draft);
        low = middle;
      } else {
        high = middle;
      }
    }
    if (options_.streams == 1) return {std::move(plan)};
    // Enough room for the gaps that packing leaves. They are wider in a large graph, which is packed greedily.
    const std::int64_t lean = grown(fits.peak, fits.tasks.size() > large_graph ? -0.12 : -0.07);
    return {std::move(plan), search(fits, std::max(rules_.least_peak, lean), work()).tasks};
  }

  [[nodiscard]] std::int64_t least_arena() const {
    std::int64_t least = no_limit;
    for (const std::size_t rung : indices_down(rungs_)) {
      if (const auto plan = pack_sequence(problem_, rungs_[rung].tasks, least - 1)) {
        least = std::min(least, plan->layout.bytes);
      }
    }
    return least;
  }

  const Problem& problem_;
  RerunRules rules_;
  const algo::ScheduleOptions& options_;
  std::int64_t budget_;
  std::vector<Draft> rungs_;
  /// What the last rung was searched for.
  std::int64_t cap_ = 0;
  std::uint64_t searches_ = 0;
  bool stalled_ = false;
  bool reluctant_too_ = false;
};

[[nodiscard]] inline Fit fit_budget(const Problem& problem, const Indices& order,
                                    const algo::ScheduleOptions& options) {
  const std::int64_t budget = options.budget.value_or(no_limit);
  std::optional<SerialPlan> plan = pack_sequence(problem, order, budget);
  if (plan && plan->layout.bytes <= budget) return {std::move(*plan)};
  return BudgetFitter(problem, order, options).run();
}

}  // namespace tsched::detail::planning

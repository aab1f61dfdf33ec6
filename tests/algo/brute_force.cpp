#include <doctest/doctest.h>

#include <functional>
#include <limits>
#include <numeric>
#include <queue>

#include "task_graphs.hpp"
#include "tsched/algo/plan/schedule.hpp"

namespace brute_force_tests {

using namespace task_graphs;

constexpr unsigned seeds = 100;
constexpr double impossible = std::numeric_limits<double>::infinity();

/// The least work of any sequence with at most `budget` bytes live: a shortest path over (held, done) sets of nodes.
double least_work(const Recipe& recipe, std::int64_t budget) {
  const int count = recipe.size();
  const unsigned all = (1U << count) - 1;
  std::vector<bool> settled(std::size_t{1} << (2 * count));
  using Entry = std::pair<double, unsigned>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> open;
  for (open.emplace(0, 0); !open.empty();) {
    const auto [work, state] = open.top();
    open.pop();
    if (state >> count == all) return work;
    if (settled[state]) continue;
    settled[state] = true;
    const auto held = [held = state](int node) { return (held >> node & 1U) != 0; };
    std::int64_t live = 0;
    for (int node = 0; node < count; ++node) live += held(node) ? recipe.bytes(node) : 0;
    for (int node = 0; node < count; ++node) {
      const std::list<int>& inputs = recipe.inputs(node);
      if (held(node)) {
        open.emplace(work, state ^ 1U << node);
      } else if (live + recipe.bytes(node) <= budget && std::all_of(inputs.begin(), inputs.end(), held)) {
        open.emplace(work + recipe.cost(node), state | 1U << node | 1U << (count + node));
      }
    }
  }
  return impossible;
}

/// Some order gives the best plan, when each node in turn goes to the stream that is free first.
double least_makespan(const Recipe& recipe, int streams) {
  std::vector<int> order(recipe.size());
  std::iota(order.begin(), order.end(), 0);
  double best = impossible;
  std::vector<double> ends;
  std::vector<double> idle_from;
  do {
    ends.assign(order.size(), impossible);
    idle_from.assign(streams, 0);
    for (const int node : order) {
      double& time = *std::min_element(idle_from.begin(), idle_from.end());
      for (const int input : recipe.inputs(node)) time = std::max(time, ends[input]);
      ends[node] = time += recipe.cost(node);
      if (time == impossible) break;
    }
    best = std::min(best, *std::max_element(ends.begin(), ends.end()));
  } while (std::next_permutation(order.begin(), order.end()));
  return best;
}

TEST_CASE("on 8 tasks, budgets are met with the least work that brute force finds") {
  int cases = 0;
  int optimal = 0;
  int refused = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    CAPTURE(seed);
    const Recipe recipe = random_recipe(seed, 8);
    for (std::int64_t budget = schedule(recipe).arena_bytes - 1;; --budget) {
      const double least = least_work(recipe, budget);
      if (least == impossible) {
        CHECK(least_budget(recipe) > budget);
        break;
      }
      ++cases;
      try {
        const double work = checked_plan(recipe, {.budget = budget}).makespan;
        CHECK(work >= least);
        optimal += work == least ? 1 : 0;
      } catch (const tsched::BudgetError&) {
        ++refused;
      }
    }
  }
  // Brute force counts live bytes, which no packing may reach.
  CHECK(optimal >= 0.95 * cases);
  CHECK(refused <= 0.02 * cases);
}

TEST_CASE("on 7 tasks, the makespan is close to what brute force finds") {
  int optimal = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    CAPTURE(seed);
    const Recipe recipe = random_recipe(seed, 7);
    const int streams = 2 + static_cast<int>(seed % 2);
    const ScheduleOptions options{.streams = streams, .effort = Effort::high, .max_growth = 9, .growth_price = 0};
    const double makespan = checked_plan(recipe, options).makespan;
    const double least = least_makespan(recipe, streams);
    CHECK(makespan >= least);
    CHECK(makespan <= 1.15 * least);
    optimal += makespan == least ? 1 : 0;
  }
  CHECK(optimal >= 0.9 * seeds);
}

}  // namespace brute_force_tests

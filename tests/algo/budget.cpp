#include <doctest/doctest.h>

#include <optional>

#include "replay.hpp"
#include "task_graphs.hpp"
#include "tsched/algo/plan/schedule.hpp"

namespace budget_tests {

using namespace task_graphs;

std::size_t runs(const TaskGraph& graph, const Schedule& plan, const std::string& name) {
  return steps_of(graph, plan, name).size();
}

/// Lowers the budget until it is refused, and returns how many plans there were.
int sweep(const TaskGraph& graph, ScheduleOptions options, double factor, unsigned replays) {
  std::int64_t arena = checked_plan(graph, options).arena_bytes;
  int plans = 0;
  for (options.budget = arena; *options.budget > 0; ++plans) {
    try {
      const Schedule plan = checked_plan(graph, options);
      CHECK(plan.arena_bytes <= std::exchange(arena, plan.arena_bytes));
      if (replays > 0) CHECK(survives_replays(graph, plan, replays));
      options.budget = static_cast<std::int64_t>(static_cast<double>(*options.budget) * factor);
    } catch (const tsched::BudgetError& error) {
      CHECK(error.least() > *options.budget);
      options.budget = error.least();
      CHECK(checked_plan(graph, options).arena_bytes <= arena);
      break;
    }
  }
  return plans;
}

/// Adds a peak that `kept`, of 100 bytes, has to live through or be made again after.
void squeeze(TaskGraph& graph, std::size_t kept) {
  const std::size_t small = add(graph, {.name = "first use", .cost = 1, .reads = {kept}}, {1});
  const std::size_t other = add(graph, {.name = "peak", .cost = 1, .workspace = 150, .reads = {small}}, {1});
  add(graph, {.name = "last use", .cost = 1, .reads = {kept, other}}, {.external = true});
}

TEST_CASE("random graphs stay safe at every budget, and the least found succeeds") {
  for (unsigned seed = 0; seed < 18; ++seed) {
    CAPTURE(seed);
    sweep(random_tasks(seed, 8), {.streams = 1 + static_cast<int>(seed % 3), .alignment = seed % 2 == 0 ? 8 : 1}, 0.85,
          3);
  }
}

TEST_CASE("the arena of a residual network never grows as the budget shrinks") {
  CHECK(sweep(residual_step(2), {.streams = 2, .alignment = 256}, 0.93, 0) >= 3);
}

TEST_CASE("under a budget, more streams are never slower") {
  const TaskGraph graph = residual_step(2);
  const std::int64_t budget = schedule(graph).arena_bytes * 9 / 10;
  const double serial = checked_plan(graph, {.budget = budget}).makespan;
  const double two = checked_plan(graph, {.streams = 2, .budget = budget}).makespan;
  CHECK(two < serial);
  CHECK(checked_plan(graph, {.streams = 3, .budget = budget}).makespan <= two);
}

TEST_CASE("a state update is delayed past a recomputed reader, with all that follows from it") {
  TaskGraph graph;
  const std::size_t s = add_buffer(graph, {.external = true});
  const std::size_t tripled = add(graph, {.name = "3s", .cost = 1, .reads = {s}}, {100});
  const std::size_t next = add(graph, {.name = "s += 1", .cost = 1, .reads = {s}}, {.external = true, .replaces = s});
  add(graph, {.name = "show s", .cost = 1, .reads = {next}}, {.external = true});
  squeeze(graph, tripled);
  const Schedule plan = checked_plan(graph, {.streams = 2, .budget = 160});
  REQUIRE(runs(graph, plan, "3s") == 2);
  CHECK(runs(graph, plan, "s += 1") == 1);
  CHECK(steps_of(graph, plan, "3s")[1] < steps_of(graph, plan, "s += 1")[0]);

  graph.tasks[4].reads.push_back(next);
  CHECK(least_budget(graph) == 252);
}

TEST_CASE("a task that writes state is not run again, and the cheapest spare stands in for it") {
  TaskGraph graph;
  const std::size_t mean = add_buffer(graph, {.external = true});
  const std::size_t updated = add_buffer(graph, {.external = true, .replaces = mean});
  const std::size_t y = add(graph, {.name = "norm", .cost = 9, .reads = {mean}, .writes = {updated}}, {100});
  squeeze(graph, y);
  CHECK(least_budget(graph) == 252);

  graph.tasks.push_back({.name = "dear", .cost = 3, .writes = {y}, .spare = true});
  graph.tasks.push_back({.name = "cheap", .cost = 2, .writes = {y}, .spare = true});
  graph.tasks.push_back({.name = "stale", .cost = 1, .reads = {mean}, .writes = {y}, .spare = true});
  CHECK(checked_plan(graph, {.budget = 252}).steps.size() == 4);
  const Schedule plan = checked_plan(graph, {.budget = 200});
  CHECK(plan.steps.size() == 5);
  CHECK(runs(graph, plan, "cheap") == 1);
}

TEST_CASE("a reluctant task is run again only when nothing else will do, and a forbidden one never") {
  TaskGraph graph;
  const std::size_t cheap = add(graph, {.name = "cheap", .cost = 1, .rerun = Rerun::reluctant}, {50});
  const std::size_t dear = add(graph, {.name = "dear", .cost = 1000}, {50});
  const std::size_t small = add(graph, {.reads = {cheap, dear}}, {1});
  const std::size_t other = add(graph, {.workspace = 150, .reads = {small}}, {1});
  add(graph, {.reads = {cheap, dear, other}}, {.external = true});
  CHECK(runs(graph, checked_plan(graph, {.budget = 210}), "cheap") == 1);
  CHECK(runs(graph, checked_plan(graph, {.budget = 160}), "cheap") == 2);
  graph.tasks[0].rerun = Rerun::never;
  CHECK(least_budget(graph) == 202);
}

TEST_CASE("without a spare, a buffer with several writers is never rematerialized") {
  TaskGraph graph;
  const std::size_t joined = add(graph, {.name = "left"}, {100});
  graph.tasks.push_back({.name = "right", .writes = {joined}});
  squeeze(graph, joined);
  CHECK(least_budget(graph) == 252);
}

TEST_CASE("a chain is rematerialized more than once where that is the only way") {
  constexpr int layers = 6;
  Recipe chain;
  for (int i = 0; i < layers; ++i) chain.stages.push_back({i == 0 ? std::list<int>{} : std::list{i - 1}});
  for (int i = 0; i < layers; ++i) chain.stages.push_back({{layers + i - 1, layers - 1 - i}});
  CHECK(least_budget(chain) == 3);
  CHECK(checked_plan(chain, {.budget = 3}).steps.size() > 3 * layers);
}

}  // namespace budget_tests

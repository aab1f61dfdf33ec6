#include "tsched/algo/verify.hpp"

#include <doctest/doctest.h>

#include "replay.hpp"
#include "task_graphs.hpp"
#include "tsched/algo/plan/schedule.hpp"

namespace verify_tests {

using namespace task_graphs;

bool passes(const TaskGraph& graph, const Schedule& plan, const ScheduleOptions& options) try {
  verify(graph, plan, options);
  return true;
} catch (const tsched::Error&) {
  return false;
}

/// Moves a buffer that is written only once.
void relocate(const TaskGraph& graph, Schedule& plan, std::size_t buffer, std::int64_t offset) {
  for (Step& step : plan.steps) {
    const Task& task = graph.tasks[step.task];
    for (std::size_t i = 0; i < task.reads.size(); ++i)
      step.reads[i] = task.reads[i] == buffer ? offset : step.reads[i];
    for (std::size_t i = 0; i < task.writes.size(); ++i)
      step.writes[i] = task.writes[i] == buffer ? offset : step.writes[i];
  }
}

TEST_CASE("a plan with any one wait removed is refused") {
  int removed = 0;
  for (unsigned seed = 0; seed < 30; ++seed) {
    const TaskGraph graph = random_tasks(seed, 25);
    const ScheduleOptions options{.streams = 3};
    const Schedule plan = checked_plan(graph, options);
    for (std::size_t step = 0; step < plan.steps.size(); ++step) {
      for (const std::size_t wait : plan.steps[step].waits) {
        Schedule damaged = plan;
        std::erase(damaged.steps[step].waits, wait);
        CHECK_FALSE(passes(graph, damaged, options));
        ++removed;
      }
    }
  }
  CHECK(removed > 100);
}

TEST_CASE("a plan with a buffer moved is refused whenever a replay goes wrong") {
  int refused = 0;
  for (unsigned seed = 0; seed < 30; ++seed) {
    const TaskGraph graph = random_tasks(seed, 15);
    const ScheduleOptions options{.streams = 2};
    const Schedule plan = checked_plan(graph, options);
    Dice dice(seed);
    for (std::size_t buffer = 0; buffer < graph.buffers.size(); ++buffer) {
      if (graph.buffers[buffer].bytes == 0) continue;
      Schedule moved = plan;
      relocate(graph, moved, buffer, dice.from(0, static_cast<int>(plan.arena_bytes - graph.buffers[buffer].bytes)));
      const bool passed = passes(graph, moved, options);
      refused += passed ? 0 : 1;
      if (passed) CHECK(survives_replays(graph, moved, 10));
    }
  }
  CHECK(refused > 100);
}

TEST_CASE("the verifier names each fault") {
  TaskGraph graph;
  const std::size_t state = add_buffer(graph, {.external = true});
  const std::size_t a = add(graph, {.name = "a", .reads = {state}}, {16});
  add(graph, {.name = "b", .workspace = 16, .reads = {a}}, {16});
  add(graph, {.name = "update"}, {.external = true, .replaces = state});
  graph.tasks.push_back({.name = "spare", .writes = {a}, .spare = true});
  Schedule plan{.steps = {{.task = 0, .reads = {0}, .writes = {0}},
                          {.task = 1, .reads = {0}, .writes = {16}, .workspace = 32},
                          {.task = 2, .stream = 1, .waits = {0}, .writes = {0}}},
                .arena_bytes = 48};
  ScheduleOptions options{.streams = 2, .budget = 48, .alignment = 8};
  verify(graph, plan, options);

  const auto refused = [&, good = std::tuple(graph, plan, options)](const char* words) {
    CHECK_THROWS_WITH_AS(verify(graph, plan, options), doctest::Contains(words), tsched::Error);
    std::tie(graph, plan, options) = good;
  };
  options.budget = 47;
  refused("outside the budget");
  options.streams = 1;
  refused("'update' (step 2) is on stream 1");
  options.alignment = 32;
  refused("not a multiple of 32");
  plan.arena_bytes = 40;
  refused("'b' (step 1) writes outside the arena");
  plan.steps[1].workspace = 24;
  refused("'b' (step 1) may overwrite bytes that 'b' (step 1) still uses");
  plan.steps[1].writes = {0};
  refused("may overwrite");
  graph.tasks[1].in_place = {{0, 0}};
  plan.steps[1].writes = {8};
  refused("may overwrite");
  plan.steps[1].reads = {8};
  refused("looks for buffer 1 at 8, but it is at 0");
  plan.steps[1].reads = {};
  refused("one offset for each operand");
  plan.steps[1].stream = 1;
  refused("'b' (step 1) is not ordered after 'a' (step 0)");
  plan.steps[1].waits = {2};
  refused("not launched before it");
  plan.steps[2].waits = {0, 1};
  refused("redundant wait for 'a'");
  plan.steps[2].waits = {};
  refused("reads the state that it replaces");
  plan.steps.push_back(plan.steps[0]);
  refused("'update' (step 2) is not ordered after 'a' (step 3)");
  graph.tasks[2].after = {1};
  refused("'b' (step 1), which it must follow");
  plan.steps.pop_back();
  refused("'update' never runs");
  plan.steps.push_back({.task = 2, .stream = 1, .writes = {0}});
  refused("writes external buffer 3 again");
  graph.tasks[1].rerun = Rerun::never;
  plan.steps.push_back(plan.steps[1]);
  refused("'b' (step 3) may not be run again");
  plan.steps[0] = {.task = 3, .writes = {0}};
  refused("runs before the real writer");
}

}  // namespace verify_tests

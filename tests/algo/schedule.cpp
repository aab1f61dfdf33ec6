#include "tsched/algo/plan/schedule.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <limits>
#include <set>

#include "replay.hpp"
#include "task_graphs.hpp"
#include "tsched/algo/verify.hpp"

namespace schedule_tests {

using namespace task_graphs;

const Step& step_of(const TaskGraph& graph, const Schedule& plan, const std::string& name) {
  return plan.steps[steps_of(graph, plan, name).at(0)];
}

std::size_t streams_used(const Schedule& plan) {
  std::set<int> streams;
  for (const Step& step : plan.steps) streams.insert(step.stream);
  return streams.size();
}

TEST_CASE("random graphs are planned safely and repeatably, and more streams are never slower") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const TaskGraph graph = random_tasks(seed, static_cast<int>(seed % 40));
    ScheduleOptions options{.alignment = seed % 3 == 0 ? 16 : 1};
    const Schedule serial = schedule(graph, options);
    double makespan = serial.makespan;
    for (options.streams = 1; options.streams <= 4; ++options.streams) {
      const Schedule plan = checked_plan(graph, options);
      CHECK(survives_replays(graph, plan, 3));
      CHECK(plan.makespan <= std::exchange(makespan, plan.makespan));
      CHECK(plan.arena_bytes <= serial.arena_bytes * (1 + options.max_growth));
      CHECK(plan.steps.size() == serial.steps.size());
      if (options.streams == 4) CHECK(plan == schedule(graph, options));
    }
  }
}

TEST_CASE("a fast branch does not take the bytes that a slow one still reads") {
  TaskGraph graph;
  const std::size_t a = add(graph, {.name = "a", .cost = 1}, {4});
  const std::size_t b = add(graph, {.name = "b", .cost = 100, .reads = {a}}, {4});
  const std::size_t c = add(graph, {.name = "c", .cost = 1, .reads = {a}}, {4});
  const std::size_t d = add(graph, {.name = "d", .cost = 1, .reads = {c}}, {4});
  add(graph, {.name = "sum", .cost = 1, .reads = {b, d}}, {4});
  for (const double growth : {0.0, 1.0}) {
    const Schedule plan = checked_plan(graph, {.streams = 2, .max_growth = growth, .growth_price = 0});
    CHECK(survives_replays(graph, plan, 100));
    CHECK(plan.makespan == (growth > 0 ? 102 : 103));
    CHECK(plan.arena_bytes == (growth > 0 ? 16 : 12));
  }
}

TEST_CASE("a workspace after a 6-byte buffer is aligned") {
  TaskGraph graph;
  const std::size_t small = add(graph, {.name = "small"}, {6});
  add(graph, {.name = "product", .workspace = 100, .reads = {small}}, {6});
  const Step product = checked_plan(graph, {.alignment = 256}).steps[1];
  CHECK(std::set{product.reads[0], product.writes[0], product.workspace} == std::set<std::int64_t>{0, 256, 512});
}

TEST_CASE("tasks that run together have separate workspaces") {
  TaskGraph graph;
  for (const char* name : {"left", "right"}) add(graph, {.name = name, .cost = 5, .workspace = 64}, {.external = true});
  CHECK(checked_plan(graph, {.streams = 2}).arena_bytes == 64);
  const Schedule plan = checked_plan(graph, {.streams = 2, .other_bytes = 1000});
  CHECK(plan.makespan == 5);
  CHECK(std::abs(plan.steps[0].workspace - plan.steps[1].workspace) == 64);
}

TEST_CASE("an in-place task beside another reader waits for it, or gets its own buffer") {
  TaskGraph graph;
  const std::size_t x = add(graph, {.name = "x", .cost = 1}, {64});
  add(graph, {.name = "reader", .cost = 5, .reads = {x}}, {.external = true});
  add(graph, {.name = "relu", .cost = 5, .reads = {x}, .in_place = {{0, 0}}}, {64});
  const Schedule waiting = checked_plan(graph, {.streams = 2});
  CHECK(waiting.arena_bytes == 64);
  CHECK(waiting.makespan == 11);
  const Schedule apart = checked_plan(graph, {.streams = 2, .max_growth = 2});
  CHECK(apart.arena_bytes == 128);
  CHECK(apart.makespan == 6);
}

TEST_CASE("results are made in place on every stream") {
  TaskGraph graph;
  std::vector<std::size_t> ends;
  for (int branch = 0; branch < 3; ++branch) {
    std::size_t x = add(graph, {.cost = 1}, {64});
    for (int i = 0; i < 4; ++i) x = add(graph, {.cost = 1, .reads = {x}, .in_place = {{0, 0}}}, {64});
    ends.push_back(x);
  }
  add(graph, {.cost = 1, .reads = ends, .in_place = {{2, 0}}}, {64});
  const Schedule plan = checked_plan(graph, {.streams = 3});
  CHECK(plan.arena_bytes == 3 * 64);
  CHECK(plan.makespan == 6);
}

TEST_CASE("a buffer that is also read as another operand is not overwritten") {
  TaskGraph graph;
  const std::size_t x = add(graph, {.name = "x"}, {64});
  add(graph, {.name = "x plus its transpose", .reads = {x, x}, .in_place = {{0, 0}}}, {64});
  CHECK(checked_plan(graph, {}).arena_bytes == 128);
  graph.tasks[1].in_place.push_back({1, 0});
  CHECK(checked_plan(graph, {}).arena_bytes == 64);
}

TEST_CASE("tasks that fill the device stay on one stream") {
  TaskGraph graph;
  for (int i = 0; i < 4; ++i) add(graph, {.cost = 3, .share = 1}, {.external = true});
  CHECK(streams_used(checked_plan(graph, {.streams = 4})) == 1);
  for (Task& task : graph.tasks) task.share = 0.5;
  CHECK(checked_plan(graph, {.streams = 4}).makespan == 6);
}

TEST_CASE("a training step keeps its order of gradients, updates early, and overlaps") {
  for (const bool weight_first : {false, true}) {
    const TaskGraph graph = residual_step(6, weight_first);
    const Schedule serial = checked_plan(graph, {});
    const Schedule spread = checked_plan(graph, {.streams = 4});
    for (const Schedule* plan : {&serial, &spread}) {
      const auto launch = [&](const std::string& name) { return steps_of(graph, *plan, name).at(0); };
      for (const std::string layer : {"1", "5", "10"})
        CHECK((launch("w" + layer) < launch("d" + layer)) == weight_first);
      CHECK(launch("update11") < launch("dnorm9"));
      CHECK(steps_of(graph, *plan, "spare3").empty());
    }
    CHECK(spread.makespan < 0.85 * serial.makespan);
    CHECK(step_of(graph, spread, "w5").stream != step_of(graph, spread, "d5").stream);
  }
}

TEST_CASE("a state update that is given too early follows the readers of the old value") {
  TaskGraph graph;
  const std::size_t state = add_buffer(graph, {.external = true});
  add(graph, {.name = "update", .reads = {state}}, {.external = true, .replaces = state});
  add(graph, {.name = "reader", .reads = {state}}, {8});
  CHECK(steps_of(graph, checked_plan(graph, {.streams = 2}), "update") == std::vector<std::size_t>{1});
}

TEST_CASE("a deep chain and a wide fan need no deep recursion") {
  constexpr int count = 20'000;
  Recipe chain{std::vector<Recipe::Stage>(count)};
  Recipe fan = chain;
  for (int i = 1; i < count; ++i) {
    chain.stages[i - 1].needs = {i};
    fan.stages[0].needs.push_back(i);
  }
  CHECK(checked_plan(chain, {.streams = 4}).arena_bytes == 2);
  CHECK(checked_plan(fan, {.streams = 4}).makespan == count / 4 + 1);
}

TEST_CASE("the bytes of a buffer with many readers are safely reused by many later buffers") {
  TaskGraph graph;
  const auto fan = [&](std::size_t source) {
    Task join{.cost = 1};
    for (int i = 0; i < 100; ++i) join.reads.push_back(add(graph, {.cost = 1.0 + i % 3, .reads = {source}}, {2}));
    return add(graph, join, {1});
  };
  fan(fan(add(graph, {.cost = 1}, {1000})));
  const Schedule plan = checked_plan(graph, {.streams = 4});
  CHECK(survives_replays(graph, plan, 5));
  CHECK(plan.makespan < 110);
}

TEST_CASE("malformed graphs and options are errors that say what is wrong") {
  TaskGraph graph;
  const std::size_t a = add(graph, {.name = "a"}, {8});
  const std::size_t b = add(graph, {.name = "b", .reads = {a}}, {8});
  ScheduleOptions options;
  const auto refused = [&, good = graph](const char* words) {
    CHECK_THROWS_WITH_AS((void)schedule(graph, options), doctest::Contains(words), tsched::Error);
    graph = good;
    options = {};
  };
  graph.tasks[0].reads = {b};
  refused("cycle: 'a' needs 'b', which needs 'a'");
  graph.tasks[1].reads = {7};
  refused("'b' reads buffer 7, but the graph has only 2");
  graph.tasks[1].after = {2};
  refused("'b' comes after task 2");
  graph.tasks[1].in_place = {{1, 0}};
  refused("'b' works in place on an operand that it does not have");
  graph.tasks[0].spare = true;
  refused("buffer 0, which no task writes");
  graph.tasks[0].cost = std::nan("");
  refused("'a' has the cost");
  graph.tasks[0].share = 2;
  refused("'a' has the share");
  graph.buffers[b].bytes = -1;
  refused("'b' writes a buffer of negative size");
  graph.buffers[b].bytes = std::numeric_limits<std::int64_t>::max();
  refused("overflow");
  graph.buffers[b].replaces = a;
  refused("buffer 1 cannot replace buffer 0");
  options.alignment = 0;
  refused("alignment");
  options.budget = -1;
  refused("budget must not be negative");
}

}  // namespace schedule_tests

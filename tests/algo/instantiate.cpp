#include "tsched/algo/instantiate.hpp"

#include <doctest/doctest.h>

#include "task_graphs.hpp"
#include "tsched/algo/plan/schedule.hpp"
#include "tsched/algo/reachability.hpp"

namespace instantiate_tests {

using namespace task_graphs;

/// Builds a recipe with one stage for each step.
struct Cook {
  using Node = int;

  Node add(std::size_t step, std::span<const Node> predecessors) {
    CHECK(step == recipe.stages.size());
    recipe.stages.push_back({{predecessors.begin(), predecessors.end()}});
    return recipe.size() - 1;
  }

  Recipe recipe;
};

static_assert(GraphBuilder<Cook> && !GraphBuilder<Recipe>);

TEST_CASE("predecessors are the step before on the stream, unless a wait implies it, and then the waits") {
  const Schedule plan{
      .steps = {{.stream = 0}, {.stream = 1}, {.stream = 1, .waits = {0}}, {.stream = 0, .waits = {2}}}};
  Cook cook;
  CHECK(instantiate(plan, cook) == std::vector{0, 1, 2, 3});
  CHECK(cook.recipe.inputs(1).empty());
  CHECK(cook.recipe.inputs(2) == std::list{1, 0});
  CHECK(cook.recipe.inputs(3) == std::list{2});
}

TEST_CASE("the graph built has a path for every dependency, and no edge that another implies") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const Recipe recipe = random_recipe(seed, 40, seed % 2 == 1);
    const Schedule plan = schedule(recipe, {.streams = 4});
    Cook cook;
    instantiate(plan, cook);
    const Reachability paths(cook.recipe);
    std::vector<std::size_t> step_of(plan.steps.size());
    bool sound = true;
    for (std::size_t step = 0; step < plan.steps.size(); ++step) {
      step_of[plan.steps[step].task] = step;
      for (const int input : recipe.inputs(plan.steps[step].task)) sound &= paths.reaches(step_of[input], step);
      for (const int a : cook.recipe.inputs(step)) {
        for (const int b : cook.recipe.inputs(step)) sound &= !paths.reaches(a, b);
      }
    }
    CHECK_MESSAGE(sound, "seed ", seed);
  }
}

TEST_CASE("a fill and an unread update fork from the start, and are part of the graph") {
  TaskGraph graph;
  const std::size_t counter = add_buffer(graph, {.external = true});
  const std::size_t a = add(graph, {.name = "main", .cost = 9}, {8});
  const std::size_t ones = add(graph, {.name = "fill", .cost = 8}, {8});
  add(graph, {.name = "count", .cost = 8, .reads = {counter}}, {.external = true, .replaces = counter});
  add(graph, {.name = "sum", .cost = 1, .reads = {a, ones}}, {.external = true});
  const Schedule plan = schedule(graph, {.streams = 3});
  Cook cook;
  CHECK(instantiate(plan, cook).size() == 4);
  for (const char* name : {"main", "fill", "count"})
    CHECK(cook.recipe.inputs(steps_of(graph, plan, name).at(0)).empty());
  CHECK(plan.makespan == 10);
}

}  // namespace instantiate_tests

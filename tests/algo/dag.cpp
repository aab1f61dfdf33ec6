#include "tsched/algo/dag.hpp"

#include <doctest/doctest.h>

#include "task_graphs.hpp"
#include "tsched/algo/plan/color_streams.hpp"
#include "tsched/algo/reachability.hpp"

namespace dag_tests {

using namespace task_graphs;

static_assert(SizedDag<Recipe> && !Dag<TaskGraph> && Schedulable<TaskGraph>);

/// The same stages, with only the edges that a coloring makes, and `skipped` left out of all the waits.
Recipe edges_of(const Recipe& recipe, const Coloring& coloring, int skipped = -1) {
  Recipe result = recipe;
  std::vector<int> tails(recipe.size(), -1);
  int count = 0;
  for (const std::size_t node : coloring.order) {
    std::list<int>& needs = result.stages[node].needs = {};
    const int tail = std::exchange(tails[coloring.streams[node]], static_cast<int>(node));
    if (tail >= 0) needs.push_back(tail);
    for (const std::size_t wait : coloring.waits[node]) {
      if (count++ != skipped) needs.push_back(static_cast<int>(wait));
    }
  }
  return result;
}

bool honours(const Recipe& edges, const Recipe& recipe) {
  const Reachability paths(edges);
  for (int node = 0; node < recipe.size(); ++node) {
    for (const int input : recipe.inputs(node)) {
      if (!paths.reaches(input, node)) return false;
    }
  }
  return true;
}

TEST_CASE("reachability agrees with a search from every node") {
  for (unsigned seed = 0; seed < 6; ++seed) {
    const Recipe recipe = random_recipe(seed, 140, seed % 2 == 1);
    const Reachability paths(recipe);
    int wrong = 0;
    for (int to = 0; to < recipe.size(); ++to) {
      std::vector<bool> found(recipe.size());
      for (std::list<int> open = recipe.inputs(to); !open.empty(); open.pop_front()) {
        if (!found[open.front()])
          open.insert(open.end(), recipe.inputs(open.front()).begin(), recipe.inputs(open.front()).end());
        found[open.front()] = true;
      }
      for (int from = 0; from < recipe.size(); ++from) wrong += paths.reaches(from, to) != found[from] ? 1 : 0;
    }
    CHECK(wrong == 0);
  }
  const Reachability fork(Recipe{{{}, {{0}}, {{0}}}});
  CHECK(fork.independent(1, 2));
  CHECK_FALSE(fork.independent(2, 0));
  CHECK_THROWS_WITH((void)fork.reaches(0, 3), "a graph of 3 nodes has no node 3");
}

TEST_CASE("a cycle or a bad index is an error that names the nodes") {
  CHECK_THROWS_WITH((void)topological_order(Recipe{{{{2}}, {{3}}, {{1}}, {{2}}}}),
                    "the graph has a cycle: node 2 needs node 1, which needs node 3, which needs node 2");
  CHECK_THROWS_WITH((void)topological_order(Recipe{{{{0}}}}), "the graph has a cycle: node 0 needs node 0");
  CHECK_THROWS_WITH((void)color_streams(Recipe{{{}, {{-1}}}}, 2), "node 1 reads node -1, but the graph has 2 nodes");
  CHECK_THROWS_WITH((void)color_streams(Recipe{{{}}}, 0), "a plan needs at least one stream, not 0");
}

TEST_CASE("a coloring orders every edge, and needs every wait") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const Recipe recipe = random_recipe(seed, 25, seed % 2 == 1);
    const int streams = 1 + static_cast<int>(seed % 5);
    const Coloring coloring = color_streams(recipe, streams);
    CHECK(*std::max_element(coloring.streams.begin(), coloring.streams.end()) < streams);
    CHECK(honours(edges_of(recipe, coloring), recipe));
    int waits = 0;
    for (const std::vector<std::size_t>& some : coloring.waits) waits += static_cast<int>(some.size());
    for (int skipped = 0; skipped < waits; ++skipped) CHECK_FALSE(honours(edges_of(recipe, coloring, skipped), recipe));
    CHECK(color_streams(recipe, streams + 1).makespan <= coloring.makespan);
  }
}

TEST_CASE("the critical path is found by cost, and a side chain keeps to one stream") {
  const Recipe recipe{{{{}, 1}, {{0}, 1}, {{1}, 1}, {{2}, 1}, {{0}, 10}, {{3, 4}, 1}}};
  const Coloring coloring = color_streams(recipe, 4);
  CHECK(coloring.streams == std::vector{0, 1, 1, 1, 0, 0});
  CHECK(coloring.makespan == 12);
}

}  // namespace dag_tests

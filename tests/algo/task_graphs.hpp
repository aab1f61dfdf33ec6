#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <random>
#include <string>
#include <vector>

#include "tsched/algo/task_graph.hpp"

/// Graphs for the planner's tests.
namespace task_graphs {

using namespace tsched::algo;

/// A DAG that knows nothing of tsched: signed indices, lists, and nodes in any order.
struct Recipe {
  struct Stage {
    std::list<int> needs;
    float minutes = 1;
    unsigned bowls = 1;
  };
  std::vector<Stage> stages;

  [[nodiscard]] int size() const { return static_cast<int>(stages.size()); }
  [[nodiscard]] const std::list<int>& inputs(std::size_t i) const { return stages[i].needs; }
  [[nodiscard]] float cost(std::size_t i) const { return stages[i].minutes; }
  [[nodiscard]] unsigned bytes(std::size_t i) const { return stages[i].bowls; }
};

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  int from(int low, int high) { return low + static_cast<int>(below(high - low + 1)); }
  bool one_in(std::size_t count) { return below(count) == 0; }

 private:
  std::mt19937 engine_;
};

/// Nodes are numbered against the edges if `backward`.
inline Recipe random_recipe(unsigned seed, int count, bool backward = false) {
  Dice dice(seed);
  Recipe recipe{std::vector<Recipe::Stage>(count)};
  const auto number = [&](int i) { return backward ? count - 1 - i : i; };
  for (int i = 0; i < count; ++i) {
    Recipe::Stage& stage = recipe.stages[number(i)];
    stage.minutes = static_cast<float>(dice.from(0, 9));
    stage.bowls = dice.from(1, 9);
    for (int k = i == 0 ? 0 : dice.from(0, 3); k > 0; --k) stage.needs.push_back(number(dice.from(0, i - 1)));
  }
  return recipe;
}

inline std::size_t add_buffer(TaskGraph& graph, Buffer buffer) {
  graph.buffers.push_back(buffer);
  return graph.buffers.size() - 1;
}

/// Adds a task that also writes a new buffer, and returns that buffer.
inline std::size_t add(TaskGraph& graph, Task task, Buffer result) {
  task.writes.push_back(add_buffer(graph, result));
  graph.tasks.push_back(task);
  return graph.buffers.size() - 1;
}

/// Every feature of a task graph at once: parts, workspaces, in-place pairs, state, spares, `after` and rerun policies.
inline TaskGraph random_tasks(unsigned seed, int count) {
  Dice dice(seed);
  TaskGraph graph;
  std::vector<std::size_t> readable{add_buffer(graph, {.external = true}), add_buffer(graph, {.external = true})};
  std::vector<std::size_t> state = readable;
  std::vector<std::size_t> real;
  const auto pick = [&] {
    const std::size_t reach = dice.one_in(2) ? readable.size() : std::min<std::size_t>(3, readable.size());
    return readable[readable.size() - 1 - dice.below(reach)];
  };
  const auto some_task = [&] {
    Task task{.name = "t" + std::to_string(graph.tasks.size()), .cost = static_cast<double>(dice.from(0, 9))};
    task.share = seed % 2 == 0 ? 0 : dice.from(2, 10) / 10.0;
    task.workspace = dice.one_in(5) ? dice.from(1, 40) : 0;
    task.rerun = dice.one_in(8) ? Rerun::never : dice.one_in(8) ? Rerun::reluctant : Rerun::allowed;
    for (int k = dice.from(0, 3); k > 0; --k) task.reads.push_back(pick());
    if (!real.empty() && dice.one_in(8)) task.after.push_back(real[dice.below(real.size())]);
    return task;
  };

  for (int i = 0; i < count; ++i) {
    Task task = some_task();
    const std::size_t result = add_buffer(graph, {.bytes = 30 * dice.from(0, 4)});
    task.writes = {result};
    for (std::size_t read = 0; read < task.reads.size(); ++read) {
      if (graph.buffers[task.reads[read]].bytes == graph.buffers[result].bytes && !dice.one_in(3)) {
        task.in_place.push_back({read, 0});
      }
    }
    if (dice.one_in(8)) {
      Task part = some_task();
      part.writes = {result};
      graph.tasks.push_back(part);
    }
    if (dice.one_in(5)) task.writes.push_back(add_buffer(graph, {.bytes = dice.from(1, 50)}));
    if (dice.one_in(8)) {
      std::size_t& old = state[dice.below(state.size())];
      if (dice.one_in(2)) task.reads.push_back(old);
      std::erase(readable, old);
      task.writes.push_back(old = add_buffer(graph, {.external = true, .replaces = old}));
    }
    real.push_back(graph.tasks.size());
    graph.tasks.push_back(task);
    if (dice.one_in(5)) {
      graph.tasks.push_back(
          {.name = "spare", .cost = task.cost / 2, .reads = task.reads, .writes = {result}, .spare = true});
    }
    readable.insert(readable.end(), task.writes.begin(), task.writes.end());
  }
  return graph;
}

/// The steps that run the task of that name.
inline std::vector<std::size_t> steps_of(const TaskGraph& graph, const Schedule& plan, const std::string& name) {
  std::vector<std::size_t> steps;
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    if (graph.tasks[plan.steps[i].task].name == name) steps.push_back(i);
  }
  return steps;
}

}  // namespace task_graphs

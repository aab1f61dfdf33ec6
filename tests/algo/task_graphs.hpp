#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <random>
#include <string>
#include <vector>

#include "tsched/algo/plan/schedule.hpp"
#include "tsched/algo/verify.hpp"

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

/// A training step of residual blocks as the tensor layers lower it: fused normalization with a spare, a data and a
/// weight gradient for each product, and the updates at the very end.
inline TaskGraph residual_step(int blocks, bool weight_gradient_first = false) {
  struct Layer {
    std::string name;
    std::size_t weight, input, product, output;
    std::int64_t bytes;
  };
  TaskGraph graph;
  std::vector<Layer> layers;
  std::size_t x = add_buffer(graph, {.external = true});
  for (int i = 0; i < 2 * blocks; ++i) {
    const std::string name = std::to_string(i);
    const std::int64_t bytes = 65536 >> (2 * i / blocks);
    const std::size_t weight = add_buffer(graph, {.external = true});
    const std::size_t product = add(
        graph, {.name = "product" + name, .cost = 20, .share = 0.8, .workspace = 3000, .reads = {x, weight}}, {bytes});
    Task norm{.name = "norm" + name, .cost = 8, .share = 0.5, .reads = {product}};
    if (i % 2 == 1) norm.reads.push_back(layers.back().input);
    Task spare{.name = "spare" + name, .cost = 4, .share = 0.5, .reads = norm.reads, .spare = true};
    norm.writes = {add_buffer(graph, {.external = true, .replaces = add_buffer(graph, {.external = true})})};
    layers.push_back({name, weight, x, product, add(graph, norm, {bytes}), bytes});
    spare.writes = {x = layers.back().output};
    graph.tasks.push_back(spare);
  }

  std::size_t gradient = add(graph, {.name = "loss", .cost = 2, .share = 0.3, .reads = {x}}, {layers.back().bytes});
  std::size_t skipping = gradient;
  std::vector<Task> updates;
  for (std::size_t i = layers.size(); i-- > 0;) {
    const Layer& layer = layers[i];
    Task norm{.name = "dnorm" + layer.name, .cost = 12, .share = 0.5, .reads = {gradient, layer.product, layer.output}};
    norm.in_place = {{0, 0}, {1, 0}};
    const std::size_t inner = add(graph, norm, {layer.bytes});
    Task data{.name = "d" + layer.name, .cost = 20, .share = 0.8, .workspace = 3000, .reads = {inner, layer.weight}};
    Task weight{.name = "w" + layer.name, .cost = 24, .share = 0.6, .workspace = 5000, .reads = {inner, layer.input}};
    if (i % 2 == 0) data.reads.push_back(skipping);
    data.writes = {gradient = add_buffer(graph, {layers[i == 0 ? 0 : i - 1].bytes})};
    weight.writes = {add_buffer(graph, {2048})};
    if (i % 2 == 0) skipping = gradient;
    graph.tasks.push_back(weight_gradient_first ? weight : data);
    graph.tasks.push_back(weight_gradient_first ? data : weight);
    updates.push_back(
        {.name = "update" + layer.name, .cost = 2, .share = 0.3, .reads = {weight.writes[0], layer.weight}});
    updates.back().writes = {add_buffer(graph, {.external = true, .replaces = layer.weight})};
  }
  graph.tasks.insert(graph.tasks.end(), updates.begin(), updates.end());
  return graph;
}

template <Schedulable G>
Schedule checked_plan(const G& graph, const ScheduleOptions& options) {
  Schedule plan = schedule(graph, options);
  verify(graph, plan, options);
  return plan;
}

template <Schedulable G>
std::int64_t least_budget(const G& graph) try {
  return schedule(graph, {.budget = 0}).arena_bytes;
} catch (const tsched::BudgetError& error) {
  return error.least();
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

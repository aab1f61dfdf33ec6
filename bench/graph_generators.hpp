#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "tsched/algo/task_graph.hpp"

// Seeded graphs to measure the planner on. In all of them task i writes buffer i, and inputs come before readers.

namespace tsched::bench {

inline std::size_t add_task(algo::TaskGraph& graph, std::string name, double cost, std::int64_t bytes,
                            std::vector<std::size_t> inputs) {
  const std::size_t index = graph.tasks.size();
  detail::planning::sort_unique(inputs);
  graph.buffers.push_back({.bytes = bytes});
  graph.tasks.push_back({.name = std::move(name), .cost = cost, .reads = std::move(inputs), .writes = {index}});
  return index;
}

/// Draws the same numbers with every standard library.
class Draws {
 public:
  explicit Draws(std::uint64_t seed) : engine_(seed) {}
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  double between(double low, double high) {
    return low + (high - low) * static_cast<double>(engine_() >> 11U) * 0x1p-53;
  }
  /// Every order of magnitude is as likely as the next.
  double magnitude(double low, double high) { return low * std::pow(high / low, between(0, 1)); }

 private:
  std::mt19937_64 engine_;
};

/// Joins two layers. Each task of the wider one meets `degree` tasks on average: those that face it in the other.
inline void join_layers(algo::TaskGraph& graph, std::array<std::size_t, 3> bounds, double degree, Draws& draws) {
  const auto [first, second, end] = bounds;
  const bool widens = end - second > second - first;
  const std::size_t wide = widens ? end - second : second - first;
  const std::size_t narrow = end - first - wide;
  for (std::size_t i = 0; i < wide; ++i) {
    const auto count = std::clamp<std::size_t>(static_cast<std::size_t>(degree + draws.between(0, 1)), 1, narrow);
    const std::size_t facing = i * narrow / wide;
    const std::size_t low = std::min(facing - std::min(facing, count / 2), narrow - count);
    for (std::size_t k = low; k < low + count; ++k) {
      graph.tasks[second + (widens ? i : k)].reads.push_back(first + (widens ? k : i));
    }
  }
}

/// Layers of uneven width, with about `inputs` inputs for each task. One edge in seven skips over layers.
[[nodiscard]] inline algo::TaskGraph layered_graph(std::size_t tasks, double inputs, std::uint64_t seed) {
  Draws draws(seed);
  const double mean_width = std::sqrt(static_cast<double>(tasks)) * draws.between(0.55, 1);
  algo::TaskGraph graph;
  std::vector<std::size_t> starts{0};
  while (starts.back() < tasks) {
    const std::size_t start = starts.back();
    const auto width = std::min(tasks - start, 1 + static_cast<std::size_t>(mean_width * draws.between(0.25, 1.75)));
    const double layer_bytes = draws.magnitude(300, 3000);
    for (std::size_t i = start; i < start + width; ++i) {
      const double cost = std::round(draws.between(1, 1000));
      add_task(graph, detail::cat("n", i), cost, std::llround(layer_bytes * draws.between(0.5, 1.5)), {});
    }
    if (start > 0) join_layers(graph, {starts[starts.size() - 2], start, start + width}, 0.7 * inputs, draws);
    starts.push_back(start + width);
  }

  const std::size_t layers = starts.size() - 1;
  const auto task_in = [&](std::size_t layer, double across) {
    return starts[layer] + static_cast<std::size_t>(across * static_cast<double>(starts[layer + 1] - starts[layer]));
  };
  for (auto skips = std::llround(inputs * static_cast<double>(tasks) / 7); skips > 0 && layers > 2; --skips) {
    const std::size_t from = draws.below(layers - 2);
    const std::size_t to = from + 2 + draws.below(layers - from - 2);
    const double across = draws.between(0, 0.999);
    const std::size_t reader = task_in(to, std::min(across + draws.between(0, 0.2), 0.999));
    graph.tasks[reader].reads.push_back(task_in(from, across));
  }
  for (algo::Task& task : graph.tasks) detail::planning::sort_unique(task.reads);
  return graph;
}

/// The forward values that the gradient of a layer reads.
enum class Saved : std::uint8_t { inputs, inputs_and_output, readers_outputs };

/// Appends a loss, and for each layer a gradient of its size and twice its cost that reads its readers' gradients.
[[nodiscard]] inline algo::TaskGraph with_backward(algo::TaskGraph graph, Saved saved) {
  const std::size_t layers = graph.tasks.size();
  if (layers == 0) return graph;
  std::vector<std::vector<std::size_t>> arriving(layers);
  arriving.back() = {add_task(graph, "loss", 0, 16, {layers - 1})};
  for (std::size_t layer = layers; layer-- > 0;) {
    const algo::Task forward = graph.tasks[layer];
    std::vector<std::size_t> reads = std::move(arriving[layer]);
    if (saved != Saved::readers_outputs) reads.insert(reads.end(), forward.reads.begin(), forward.reads.end());
    if (saved == Saved::inputs_and_output) reads.push_back(layer);
    const std::size_t gradient =
        add_task(graph, "grad " + forward.name, 2 * forward.cost, graph.buffers[layer].bytes, std::move(reads));
    for (const std::size_t input : forward.reads) {
      arriving[input].push_back(gradient);
      if (saved == Saved::readers_outputs) arriving[input].push_back(layer);
    }
  }
  return graph;
}

/// About `tasks` tasks of training: blocks of one to three branches, each a few costly layers with cheap ones between.
[[nodiscard]] inline algo::TaskGraph training_graph(std::size_t tasks, Saved saved, std::uint64_t seed) {
  Draws draws(seed);
  algo::TaskGraph graph;
  const auto layer = [&](const char* kind, double cost_per_byte, std::int64_t bytes, std::vector<std::size_t> inputs) {
    const double cost = std::round(cost_per_byte * static_cast<double>(bytes));
    return add_task(graph, detail::cat(kind, graph.tasks.size()), cost, bytes, std::move(inputs));
  };
  for (std::size_t trunk = layer("stem", 50, 1 << 20, {}); 2 * graph.tasks.size() < tasks;) {
    const std::int64_t bytes = std::int64_t{1} << (18 + draws.below(4));
    std::vector<std::size_t> ends{trunk};
    for (std::size_t branches = 1 + draws.below(3); branches > 0; --branches) {
      std::size_t last = trunk;
      for (std::size_t depth = 1 + draws.below(3); depth > 0; --depth) {
        const std::int64_t size = bytes / 4 * static_cast<std::int64_t>(1 + draws.below(4));
        last = layer("product", draws.magnitude(20, 500), size, {last});
        last = layer("norm", 1, size, {last});
        last = layer("relu", 0.25, size, {last});
      }
      ends.push_back(last);
    }
    trunk = layer("join", 0.5, bytes, std::move(ends));
  }
  return with_backward(std::move(graph), saved);
}

}  // namespace tsched::bench

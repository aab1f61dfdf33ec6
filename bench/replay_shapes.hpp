#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace tsched::bench {

inline constexpr int most_inputs = 32;

/// A graph of tasks, of which the last follows all others.
struct TaskShape {
  std::string name;
  int width = 1;
  std::vector<std::vector<std::size_t>> inputs{};

  /// If each task gives one more than the mean of its inputs.
  [[nodiscard]] float last_value() const {
    std::vector<float> values;
    for (const std::vector<std::size_t>& own : inputs) {
      float total = 0;
      for (const std::size_t input : own) total += values[input];
      values.push_back(1 + (own.empty() ? 0 : total / static_cast<float>(own.size())));
    }
    return values.back();
  }
};

inline TaskShape chain(std::size_t length) {
  TaskShape shape{"chain " + std::to_string(length), 1, {{}}};
  for (std::size_t i = 1; i < length; ++i) shape.inputs.push_back({i - 1});
  return shape;
}

/// Eight times over, one task feeds `width`, and one gathers them.
inline TaskShape fans(int width) {
  TaskShape shape{"8 fans of " + std::to_string(width), width, {{}}};
  for (int fan = 0; fan < 8; ++fan) {
    std::vector<std::size_t> ribs(width);
    std::iota(ribs.begin(), ribs.end(), shape.inputs.size());
    shape.inputs.insert(shape.inputs.end(), width, {shape.inputs.size() - 1});
    shape.inputs.push_back(ribs);
  }
  return shape;
}

/// Layers in which each task reads one of the layer before, so that all are used, and up to two earlier ones by chance.
inline TaskShape random_layers(int width, int layers) {
  TaskShape shape{"random " + std::to_string(width) + " x " + std::to_string(layers), width};
  std::mt19937 random(width + layers);
  std::vector<std::size_t> before;
  for (int layer = 0; layer < layers; ++layer) {
    const std::size_t first = shape.inputs.size();
    for (int i = 0; i < width; ++i) {
      std::vector<std::size_t>& own = shape.inputs.emplace_back();
      if (layer == 0) continue;
      own.push_back(before[i]);
      for (std::size_t extra = random() % 3; extra > 0; --extra) {
        const std::size_t other = first - 1 - random() % std::min<std::size_t>(first, 3 * width);
        if (std::ranges::count(own, other) == 0) own.push_back(other);
      }
    }
    before.resize(width);
    std::iota(before.begin(), before.end(), first);
    std::ranges::shuffle(before, random);
  }
  shape.inputs.push_back(before);
  return shape;
}

inline std::vector<TaskShape> replay_shapes() {
  return {chain(64),
          chain(512),
          fans(4),
          fans(16),
          fans(32),
          random_layers(4, 32),
          random_layers(8, 32),
          random_layers(16, 16),
          random_layers(32, 16)};
}

}  // namespace tsched::bench

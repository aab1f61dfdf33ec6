// Trains a small network to tell the inside of a circle from the outside, and checks that the loss fell.

#include <cmath>
#include <cstdint>
#include <exception>
#include <iostream>
#include <tsched/tsched.hpp>
#include <vector>

namespace ts = tsched;

int main() try {
  constexpr int count = 64;
  std::vector<float> coordinates;
  std::vector<std::int32_t> is_inside;
  for (int i = 0; i < count; ++i) {
    const float radius = static_cast<float>(i) / count;
    const float angle = 2.4F * static_cast<float>(i);
    coordinates.insert(coordinates.end(), {radius * std::cos(angle), radius * std::sin(angle)});
    is_inside.push_back(radius < 0.5F ? 1 : 0);
  }

  ts::Graph g;
  const auto points = g.input<float, ts::Shape<count, 2>>("points");
  const auto labels = g.input<std::int32_t, ts::Shape<count>>("labels");
  const auto hidden = relu(ts::nn::linear<16>("hidden", points));
  const auto loss = g.output(cross_entropy(ts::nn::linear<2>("out", hidden), labels));
  ts::minimize(loss, ts::AdamW{.rate = 0.05});

  auto step = ts::compile(g);
  step(points = coordinates, labels = is_inside);
  const float first = step.read(loss);
  for (int i = 0; i < 100; ++i) step(points = coordinates, labels = is_inside);
  const float last = step.read(loss);

  const bool fell = last < first / 4;
  std::cout << "the loss " << (fell ? "fell" : "did not fall enough:") << " from " << first << " to " << last
            << " on the " << (ts::has_gpu() ? "GPU" : "host") << '\n';
  return fell ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "consumer: " << error.what() << '\n';
  return 1;
}

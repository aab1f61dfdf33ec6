// Fits a curve with a loss that tsched never sees: forward, our own code, then backward.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <tsched/tsched.hpp>
#include <vector>

namespace ts = tsched;

constexpr ts::Symbol<"batch"> batch;
using Column = ts::Shape<batch, 1>;

/// The Huber loss against sin(3x). It writes the loss's gradient by each prediction.
float huber(const std::vector<float>& xs, const std::vector<float>& predictions, std::vector<float>& gradient) {
  float loss = 0;
  gradient.resize(xs.size());
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const float error = predictions[i] - std::sin(3 * xs[i]);
    const float slope = std::clamp(error, -0.5F, 0.5F);
    loss += slope * (error - slope / 2) / static_cast<float>(xs.size());
    gradient[i] = slope / static_cast<float>(xs.size());
  }
  return loss;
}

int main() try {
  constexpr int steps = 600;
  ts::Graph g;
  const auto x = g.input<float, Column>("x");
  const auto y = g.output(ts::nn::linear<1>("out", tanh(ts::nn::linear<32>("hidden", x))));
  const auto dy = g.input<float, Column>("dy");
  ts::minimize(outside_loss(y, dy), ts::AdamW{.rate = 0.05},
               {.clip_norm = 1, .schedule = ts::nn::warmup_cosine(20, steps)});
  auto step = ts::compile_split(g, {.sizes = {batch = 64}});

  std::vector<float> losses;
  std::vector<float> gradient;
  for (int i = 0; i < steps; ++i) {
    std::vector<float> xs(i % 10 == 9 ? 37 : 64);  // a smaller batch gets a plan of its own
    for (std::size_t k = 0; k < xs.size(); ++k) xs[k] = 2 * static_cast<float>(k) / static_cast<float>(xs.size()) - 1;

    const auto [outputs, saved] = step.forward(x = xs);
    losses.push_back(huber(xs, outputs.read(y), gradient));
    step.backward(saved, dy = gradient);
  }
  std::cout << step.report() << "the loss fell from " << losses.front() << " to " << losses.back() << '\n';
  if (!(losses.back() < losses.front() / 100)) throw std::runtime_error("that is too little");
} catch (const std::exception& error) {
  std::cerr << "split-step: " << error.what() << '\n';
  return 1;
}

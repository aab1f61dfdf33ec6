#include "support/testing.hpp"

namespace optimizer_tests {

using namespace testing;

/// One element's update, from its gradient, two moments and the step's number.
using Rule = std::function<double(double value, double grad, std::array<double, 2>& moments, int step)>;

/// Four steps on a loss whose gradient is the cosine of each parameter.
void check_updates(Device device, const std::function<void(Value)>& minimize, const Rule& rule) {
  ts::Graph g;
  const std::array<const char*, 3> names{"odd", "matrix", "half"};
  const ts::Initializer spread = ts::nn::uniform(-1, 1);
  minimize(sum(sin(parameter(g, names[0], {37}, spread)), {}) + sum(sin(parameter(g, names[1], {40, 8}, spread)), {}) +
           sum(sin(cast(parameter(g, names[2], {16}, spread, DType::fp16), DType::f32)), {}));
  ts::Program program = ts::compile(g, {.device = device});
  const ts::Arrays before = program.state().weights();
  for (int step = 0; step < 4; ++step) program();

  for (const char* name : names) {
    const Floats first = before.at(name).values<float>();
    const Floats last = program.state().get(name).values<float>();
    double worst = 0;
    for (std::size_t i = 0; i < first.size(); ++i) {
      double value = first[i];
      std::array<double, 2> moments{};
      for (int step = 1; step <= 4; ++step) value = rule(value, std::cos(value), moments, step);
      worst = std::max(std::abs(last[i] - value), worst);
    }
    CHECK(worst < (name == names[2] ? 3e-3 : 1e-5));
  }
}

TEST_ON_DEVICES("SGD updates as PyTorch's does") {
  for (const ts::Sgd sgd : {ts::Sgd{0.1}, ts::Sgd{0.05, 0.9, 0.01}, ts::Sgd{0.05, 0.8, 0.1, true}}) {
    check_updates(
        device, [&](Value loss) { minimize(loss, sgd); },
        [&](double value, double grad, std::array<double, 2>& moments, int) {
          grad += sgd.weight_decay * value;
          moments[0] = sgd.momentum * moments[0] + grad;
          return value - sgd.rate * (sgd.nesterov ? grad + sgd.momentum * moments[0] : moments[0]);
        });
  }
}

TEST_ON_DEVICES("AdamW updates as PyTorch's does") {
  for (const ts::AdamW adam : {ts::AdamW{.rate = 0.05}, ts::AdamW{0.02, 0, 0.9, 1e-3, 0.5}}) {
    check_updates(
        device, [&](Value loss) { minimize(loss, adam); },
        [&](double value, double grad, std::array<double, 2>& moments, int step) {
          moments[0] += (1 - adam.beta1) * (grad - moments[0]);
          moments[1] += (1 - adam.beta2) * (grad * grad - moments[1]);
          const double first = moments[0] / (1 - std::pow(adam.beta1, step));
          const double second = moments[1] / (1 - std::pow(adam.beta2, step));
          return value - adam.rate * (adam.weight_decay * value + first / (std::sqrt(second) + adam.epsilon));
        });
  }
}

}  // namespace optimizer_tests

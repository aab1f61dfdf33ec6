// Runs that make one update give the gradient of all their data as one batch.

#include "support/testing.hpp"

namespace accumulation_tests {

using namespace testing;

inline constexpr ts::Symbol<"batch"> batch;
using Labels = std::vector<std::int32_t>;
using Loss = std::function<Value(Value logits, Value labels)>;

/// The weights after one update on the rows, which come in runs of these lengths. A label of -1 is none.
Floats trained(Device device, const Loss& loss, const Labels& classes, const std::vector<int>& lengths) {
  ts::Graph g;
  const auto x = g.input<float, Shape<batch, 2>>("x");
  const auto labels = g.input<std::int32_t, Shape<batch>>("labels");
  minimize(loss(ts::nn::linear<3>("fc", x), labels), ts::Sgd{.rate = 1},
           {.accumulate = static_cast<int>(lengths.size())});
  ts::Program step = ts::compile(g, {.sizes = {batch = lengths[0]}, .device = device});
  for (int first = 0; const int length : lengths) {
    Floats data(2 * length);
    for (int i = 0; i < 2 * length; ++i) data[i] = std::sin(static_cast<float>(2 * first + i));
    step(x = data, labels = std::span(classes).subspan(first, length));
    first += length;
  }
  return step.state().get("fc.weight").values<float>();
}

void check_as_one_batch(Device device, const Loss& loss, const Labels& classes, const std::vector<int>& lengths) {
  const Floats whole = trained(Device::host, loss, classes, {static_cast<int>(classes.size())});
  const Floats in_runs = trained(device, loss, classes, lengths);
  for (std::size_t i = 0; i < whole.size(); ++i) CHECK(in_runs[i] == doctest::Approx(whole[i]).epsilon(1e-5));
}

Value over_labelled(Value logits, Value labels) { return cross_entropy(logits, labels, {.ignore_index = -1}); }

TEST_ON_DEVICES("a run counts by its labelled rows, even if it has none") {
  check_as_one_batch(device, over_labelled, {0, -1, -1, 1, 2, 0}, {3, 3});
  check_as_one_batch(device, over_labelled, {-1, -1, 1, 2, -1, -1, 0, -1}, {2, 2, 2, 2});
}

TEST_CASE("a run counts by its labels' weights") {
  for (const std::optional<std::int64_t> ignored : {std::optional<std::int64_t>{}, {1}}) {
    const Loss weighted = [&](Value y, Value labels) {
      return cross_entropy(y, labels, {ignored, constant(y.graph(), {Floats{0.5, 2, 7}, {3}}), 0.1});
    };
    check_as_one_batch(Device::host, weighted, {0, 0, 1, 1, 1, 2, 0}, {3, 2, 2});
  }
}

TEST_CASE("every loss counts by its items") {
  const Loss all = [](Value y, Value labels) {
    const Value target =
        cast(equal(iota(y.graph(), {DType::i32, y.shape()}, 1), reshape(labels, {batch, 1})), y.dtype());
    return mse_loss(y, target) + huber_loss(y, target) +
           binary_cross_entropy_with_logits(y, target, {.weight = target}) +
           kl_div(log_softmax(y, 1), target, {}, ts::Reduce::batch_mean) + cross_entropy(y, target) +
           cross_entropy(y, labels, {.label_smoothing = 0.2});
  };
  check_as_one_batch(Device::host, all, {0, 1, 2, 2, 1}, {4, 1});
}

TEST_CASE("a short last batch counts by its rows") {
  const Labels classes{0, 1, 2, 2, 1};
  check_as_one_batch(Device::host, [](Value y, Value labels) { return cross_entropy(y, labels); }, classes, {4, 1});
  check_as_one_batch(Device::host, [](Value y, Value) { return 0.5 * mean(mean(y * y, {0}), {}); }, classes, {4, 1});
}

TEST_CASE("a masked mean that is written by hand counts by its mask, however it is spelt") {
  using Masked = Value (*)(Value terms, Value mask);
  const std::vector<Masked> spellings{
      [](Value x, Value m) { return sum(x * m, {}) / sum(m, {}); },
      [](Value x, Value m) { return -(sum(x * m, {}) + 0.5 * sum(m * x * x, {})) / (2 * sum(m, {})); },
      [](Value x, Value m) { return sum(x * m, {}) * (1 / where(sum(m, {}) > 0, sum(m, {}), 1)); },
      [](Value x, Value m) { return mean(x * m, {}) / maximum(mean(m, {}), 1e-9); }};
  for (const Masked masked : spellings) {
    const Loss loss = [&](Value y, Value labels) { return masked(sum(y * y, {1}), cast(labels >= 0, DType::f32)); };
    check_as_one_batch(Device::host, loss, {-1, -1, 0, -1, 1, 1, 1}, {2, 2, 3});
  }
}

TEST_CASE("a term whose factor is a variable counts by its items too") {
  const Loss annealed = [](Value y, Value labels) {
    return over_labelled(y, labels) + Value(y.graph().variable<float, Shape<>>("beta", {0.5})) * mean(y * y, {});
  };
  check_as_one_batch(Device::host, annealed, {0, -1, -1, 1, 2}, {3, 2});
}

TEST_CASE("each mean in a sum of losses counts by its own items, and a penalty once") {
  const Loss mixed = [](Value y, Value labels) {
    const Value w = parameter(y.graph(), "fc.weight", {3, 2});
    return over_labelled(y, labels) + 0.3 * over_labelled(-y, labels) + mean(y * y, {}) / 4 + sum(w * w, {});
  };
  check_as_one_batch(Device::host, mixed, {0, -1, -1, 1, 2}, {3, 2});
}

TEST_CASE("a loss that its author has weighted stays as it is") {
  // Each is already the whole batch's loss when the runs count alike.
  const Loss by_count = [](Value y, Value labels) {
    return over_labelled(y, labels) * sum(cast(labels >= 0, DType::f32), {}) / 2;
  };
  const Labels classes{0, -1, -1, 1, 2, 0};
  const Floats whole = trained(Device::host, over_labelled, classes, {6});
  const Floats in_runs = trained(Device::host, by_count, classes, {3, 3});
  for (std::size_t i = 0; i < whole.size(); ++i) CHECK(in_runs[i] == doctest::Approx(whole[i]).epsilon(1e-5));

  const auto summed = [](double factor) { return [=](Value y, Value) { return sum(y, {}) * factor; }; };
  const Floats sums = trained(Device::host, summed(2), classes, {5, 1});
  CHECK(sums[0] == doctest::Approx(trained(Device::host, summed(1), classes, {6})[0]));
}

}  // namespace accumulation_tests

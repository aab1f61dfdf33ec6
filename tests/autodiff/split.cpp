#include "support/device_buffer.hpp"

namespace split_tests {

using namespace testing;

inline constexpr ts::Symbol<"batch"> batch;
using Rows = Shape<batch, 8>;

Floats wave(std::size_t count, float phase) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = std::sin(phase + 0.7F * static_cast<float>(i));
  return values;
}

void check_close(const Floats& a, const Floats& b) {
  REQUIRE(a.size() == b.size());
  for (std::size_t i = 0; i < a.size(); ++i) CHECK(a[i] == doctest::Approx(b[i]).epsilon(1e-4));
}

/// `obstacle` is where an op cannot be captured: 1 for forward, 2 for backward.
template <class X>
auto network(const X& x, int obstacle) {
  const auto h = dropout(tanh(ts::nn::batch_norm("bn", ts::nn::linear<8>("a", x))), 0.25);
  if (obstacle == 1) ts::task("peek", ts::reads(h), [](const float*) {});
  return tanh(ts::nn::linear<8>("b", ts::apply(Rotate{}, h)));
}

TEST_ON_DEVICES("a split step trains as the whole step does") {
  for (const int obstacle : {0, 1, 2}) {
    ts::Graph whole;
    const auto input = whole.input<float, Rows>("x");
    const auto logits = network(input, 0);
    const auto loss = sum(logits * logits) * 0.5;
    const auto expected = whole.output(gradient(loss, input));
    ts::minimize(loss, ts::AdamW{.rate = 0.01, .epsilon = 1e-3});
    ts::Program reference = ts::compile(whole, {.sizes = {batch = 6}, .device = device});

    ts::Graph g;
    const auto x = g.input<float, Rows>("x");
    const auto y = g.output(network(x, obstacle));
    const auto dy = g.input<float, Rows>("dy");
    const auto outside = outside_loss(y, dy);
    const auto dx = g.output(gradient(outside, x));
    if (obstacle == 2) ts::task("peek", ts::reads(dx), [](const float*) {});
    const auto training = ts::minimize(outside, ts::AdamW{.rate = 0.01, .epsilon = 1e-3});
    ts::Options options{.sizes = {batch = 6}, .device = device};
    if (obstacle == 1) options.partitioner = ts::save_all;
    if (obstacle == 2) options.partitioner = [](const ts::Graph&) { return ts::Values{}; };
    ts::SplitProgram step = ts::compile_split(g, options);

    for (const int rows : {6, 6, 3}) {
      const Floats data = wave(rows * 8, static_cast<float>(rows));
      const auto [outputs, saved] = step.forward(x = data);
      CHECK(saved.sizes()[0].value == rows);
      CHECK_REFUSED(outputs.read(dx), "no value");
      const Floats result = outputs.read(y);
      check_close(step.backward(saved, dy = result).read(dx), reference(input = data).read(expected));
      CHECK(outputs.read(y) == result);
    }
    check_close(step.state().get("a.weight").values<float>(), reference.state().get("a.weight").values<float>());

    const Floats first = step.forward().outputs.read(y);
    CHECK(step.forward().outputs.read(y) != first);
    CHECK(step.read(training.steps) == 3);
    CHECK(step.state().get("bn.num_batches_tracked").values<std::int64_t>()[0] == 5);
  }
}

TEST_ON_DEVICES("backward needs its own forward, and says all that is wrong with its gradients") {
  ts::Graph g;
  const auto x = g.input<float, Shape<4>>("x");
  const auto y = g.output(exp(ts::apply(Rotate{}, x)));
  const auto z = g.output(ts::apply(Rotate{}, x * x));
  const auto dy = g.input<float, Shape<4>>("dy");
  const auto dz = g.input<float, Shape<4>>("dz");
  const auto dx = g.output(gradient(outside_loss(y, dy) + outside_loss(z, dz) + sum(z * z) * 0.5, x));
  ts::SplitProgram step = ts::compile_split(g, {.device = device});
  const Floats ones(4, 1);

  CHECK_REFUSED(step.backward({}, dy = ones, dz = ones), "no matching forward");
  CHECK_REFUSED(step.forward(x = ones, dy = ones), "'dy' belongs to backward");
  const ts::Saved stale = step.forward(x = ones).saved;
  const DeviceBuffer mine(device, ones);
  const ts::Saved saved = step.forward(x = Floats{0, 0, 0, 2}, z = mine.borrowed()).saved;
  step.wait();
  mine.set(Floats(4, 100));
  CHECK_REFUSED(step.backward(stale, dy = ones, dz = ones), "later forward");
  CHECK_REFUSED(step.backward(saved, dy = Floats(3), x = ones), "'dy' is f32[4]", "'dz' is missing",
                "'x' belongs to forward");
  CHECK_REFUSED(step.backward(saved, dy = Floats(3), dz = ts::Array(DType::bf16, {4})), "3 elements", "of bf16");
  check_close(step.backward(saved, dy = ones, dz = ones).read(dx), {1, 1, 1, std::exp(2.0F) + 4 + 16});
  CHECK_REFUSED(step.backward(saved, dy = ones, dz = ones), "has been used");
  CHECK_REFUSED(ts::compile_split(ts::Graph(), {.device = device}), "outside_loss");
}

TEST_ON_DEVICES("backward refuses a changed parameter, and is not misled by a changed input") {
  ts::Graph g;
  const auto x = g.input<float, Shape<>>("x");
  const auto dy = g.input<float, Shape<>>("dy");
  const auto w = g.parameter<float, Shape<>>("w", {3.0});
  const auto loss = outside_loss(w * x, dy);
  const auto dx = g.output(gradient(loss, x));
  const auto training = minimize(loss, ts::Sgd{.rate = 0});
  ts::SplitProgram step = ts::compile_split(g, {.strict = true, .device = device});
  ts::Graph other;
  minimize(other.parameter<float, Shape<>>("w"), ts::Sgd{.rate = 1}, {.name = "other"});
  ts::Program lower_w = ts::compile(other, {.state = step.state()});

  for (const std::function<void()>& change : std::vector<std::function<void()>>{
           [&] { step.set(w, 5); }, [&] { step.state().load(step.state().weights()); }, [&] { lower_w(); }}) {
    const ts::Saved saved = step.forward(x = Floats{2}).saved;
    change();
    CHECK_REFUSED(step.backward(saved, dy = Floats{1}), "'w' has changed since forward");
  }

  const DeviceBuffer mine(device, {2});
  const ts::Saved saved = step.forward(x = mine.borrowed()).saved;
  step.wait();
  mine.set({100});
  step.set(training.rate, 1);
  CHECK(step.backward(saved, dy = Floats{1}).read(dx) == 4);
  CHECK(step.read(w) == 2);
}

TEST_ON_DEVICES("a refused forward at a new size leaves the last one's backward possible") {
  ts::Graph g;
  const auto x = g.input<float, Shape<batch>>("x");
  const auto dy = g.input<float, Shape<batch>>("dy");
  const auto y = g.output(ts::apply(Rotate{}, x));
  const auto dx = g.output(gradient(outside_loss(y * ts::apply(Rotate{.back = true}, y), dy), x));
  ts::SplitProgram step =
      ts::compile_split(g, {.sizes = {batch = 3}, .strict = true, .device = device, .cached_plans = 1});
  const auto [outputs, saved] = step.forward(x = Floats{1, 2, 3});
  const DeviceBuffer misaligned(device, Floats(1000), 1);
  CHECK_REFUSED(step.forward(x = misaligned.borrowed()), "not aligned");
  CHECK(outputs.read(y) == Floats{2, 3, 1});
  CHECK(step.backward(saved, dy = Floats(3, 1)).read(dx) == Floats{5, 4, 3});
}

TEST_CASE("a split step keeps to a budget by recomputing") {
  ts::Graph g;
  const auto x = g.input<float, Shape<256, 32>>("x");
  ts::Tensor<float, Shape<256, 32>> h = x;
  for (int i = 0; i < 8; ++i) h = tanh(ts::nn::linear<32>("fc" + std::to_string(i), h));
  const auto dy = g.input<float, Shape<256, 32>>("dy");
  const auto dx = g.output(gradient(outside_loss(h, dy), x));
  const auto run = [&](ts::SplitProgram& step) {
    return step.backward(step.forward(x = wave(8192, 0)).saved, dy = wave(8192, 1)).read(dx);
  };
  ts::SplitProgram roomy = ts::compile_split(g, {.device = Device::host});
  const std::int64_t budget = roomy.report().peak_bytes() - roomy.report().arena_bytes * 2 / 5;
  ts::SplitProgram tight = ts::compile_split(g, {.memory_budget = budget, .device = Device::host});
  CHECK(tight.report().recomputed > 0);
  CHECK(tight.report().peak_bytes() <= budget);
  CHECK(run(tight) == run(roomy));
}

TEST_CASE("the partitioner decides what is saved") {
  ts::Graph g;
  const auto x = g.input<float, Shape<64>>("x");
  g.output(gradient(sum(cos(cos(cos(x)))), x));
  const auto saved = [&](ts::Partitioner partitioner) {
    return ts::compile(g, {.device = Device::host, .partitioner = std::move(partitioner)}).report().saved.size();
  };
  CHECK(saved(ts::min_cut) == 1);
  CHECK(saved(ts::save_all) == 3);
  CHECK_REFUSED(saved([&](const ts::Graph&) { return ts::Values{x}; }), "partitioner", "not in the graph");
}

}  // namespace split_tests

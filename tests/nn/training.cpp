#include "support/testing.hpp"

namespace training_tests {

using namespace testing;

TEST_ON_DEVICES("four micro-batches make one update, and every kept loss stays intact") {
  ts::Graph g;
  const auto x = g.input<float, Shape<>>("x");
  const auto w = g.parameter<float, Shape<>>("w", {10.0});
  const auto loss = g.output(w * x);
  const auto training = ts::minimize(loss, ts::Sgd{.rate = 1, .momentum = 0.5}, {.accumulate = 4});
  ts::Program step = ts::compile(g, {.device = device});
  std::vector<ts::Kept<float, Shape<>>> losses;
  Floats weights;
  for (int i = 0; i < 8; ++i) {
    losses.push_back(step(x = Floats{i % 2 == 0 ? 0.5F : 1.5F}).keep(loss));
    weights.push_back(step.read(w));
  }
  CHECK(weights == Floats{10, 10, 10, 9, 9, 9, 9, 7.5});
  CHECK(step.read(training.steps) == 2);
  for (int i = 0; i < 8; ++i) CHECK(losses[i].read() == (i < 4 ? 10.0F : 9.0F) * (i % 2 == 0 ? 0.5F : 1.5F));
}

TEST_ON_DEVICES("clipping scales all gradients by their joint norm, and frozen parameters stay") {
  ts::Graph g;
  const auto x = g.input<float, Shape<>>("x");
  const auto a = g.parameter<float, Shape<>>("body.a");
  const auto b = g.parameter<float, Shape<>>("body2.b");
  const auto c = g.parameter<float, Shape<>>("head.c");
  const auto loss = (a * 100 + b * 3 + c * 4) * x;
  CHECK_REFUSED(ts::minimize(loss, ts::Sgd{}, {.frozen = {"bod"}}), here(), "'bod'");
  CHECK_REFUSED(ts::minimize(loss, ts::Sgd{}, {.accumulate = 0}), "0 runs");
  ts::minimize(loss, ts::Sgd{.rate = 1}, {.clip_norm = 1, .frozen = {"body"}});
  ts::Program step = ts::compile(g, {.device = device});
  step(x = Floats{1});
  step(x = Floats{0.1F});
  CHECK(step.read(a) == 0);
  CHECK(step.read(b) == doctest::Approx(-0.6 - 0.3));
  CHECK(step.read(c) == doctest::Approx(-0.8 - 0.4));
}

TEST_CASE("named optimizers have their own rates") {
  ts::Graph g;
  const auto a = g.parameter<float, Shape<>>("a");
  const auto b = g.parameter<float, Shape<>>("b");
  ts::minimize(a, ts::Sgd{.rate = 0.5});
  const auto critic = ts::minimize(b, ts::Sgd{.rate = 2}, {.name = "critic"});
  ts::Program step = ts::compile(g, {.device = Device::host});
  step();
  CHECK(Floats{step.read(a), step.read(b), step.read(critic.rate)} == Floats{-0.5, -2, 2});
}

TEST_ON_DEVICES("a schedule scales the rate on the device") {
  const auto rates = [&](const ts::RateSchedule& schedule) {
    ts::Graph g;
    const auto w = g.parameter<float, Shape<>>("w");
    ts::minimize(w * -1, ts::Sgd{.rate = 2}, {.schedule = schedule});
    ts::Program step = ts::compile(g, {.device = device});
    Floats seen;
    for (int i = 0; i < 7; ++i) {
      step.set(w, 0);
      step();
      seen.push_back(std::round(step.read(w) * 1000) / 1000);
    }
    return seen;
  };
  CHECK(rates(ts::nn::warmup_cosine(2, 5)) == Floats{1, 2, 2, 1.5, 0.5, 0, 0});
  CHECK(rates(ts::nn::step_decay(3, 0.5)) == Floats{2, 2, 2, 1, 1, 1, 0.5});
  CHECK_REFUSED(ts::nn::warmup_cosine(5, 5), "does not fit");
}

TEST_ON_DEVICES("loss scaling saves small fp16 gradients, and skips an overflow on the device") {
  ts::Graph g;
  const auto x = g.input<ts::fp16, Shape<>>("x");
  const auto w = g.parameter<float, Shape<>>("w", {1.0});
  const auto loss = ts::cast<float>(ts::cast<ts::fp16>(w) * x) * 0x1p-30;
  const auto training = ts::minimize(loss, ts::Sgd{.rate = 0x1p28}, {.loss_scaling = ts::LossScaling{0x1p40, 2}});
  ts::Program step = ts::compile(g, {.device = device});
  const auto run = [&](float value) {
    step(x = std::vector{ts::fp16(value)});
    return Floats{step.read(w), std::log2(step.state().get("optimizer.loss_scale").values<float>()[0])};
  };
  CHECK(run(1) == Floats{0.75, 40});
  CHECK(run(1000) == Floats{0.75, 39});
  CHECK(run(1) == Floats{0.5, 39});
  CHECK(run(1) == Floats{0.25, 40});
  CHECK(step.read(training.steps) == 3);
}

TEST_ON_DEVICES("an inference program folds batch norm into the convolution, and follows its state") {
  ts::Graph g(ts::Mode::evaluation);
  const auto x = g.input<float, Shape<2, 5, 5, 3>>("x");
  const auto y =
      g.output(ts::nn::batch_norm("bn", ts::nn::conv2d<4, 3, ts::nn::Conv2dOptions{.bias = true}>("conv", x)));
  ts::Program folded = ts::compile(g, {.device = device});
  ts::Options options{.state = folded.state()};
  options.rewrites.remove("fold batch norm");
  ts::Program plain = ts::compile(g, options);
  CHECK(folded.report().rules.at("fold batch norm") == 1);
  for (const char* name : {"bn.weight", "bn.bias", "bn.running_mean", "bn.running_var"}) {
    folded.state().set(name, {Floats{0.5, 2, 3, static_cast<float>(std::strlen(name))}, {4}});
  }
  Floats data(150);
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = std::sin(static_cast<float>(i));
  const Floats expected = plain(x = data).read(y);
  const Floats given = folded(x = data).read(y);
  for (std::size_t i = 0; i < given.size(); ++i) CHECK(given[i] == doctest::Approx(expected[i]).epsilon(1e-4));
}

}  // namespace training_tests

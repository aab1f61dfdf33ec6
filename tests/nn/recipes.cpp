#include <cmath>

#include "io/scratch.hpp"
#include "support/testing.hpp"
#include "tsched/core/pattern.hpp"

namespace recipe_tests {

using namespace testing;

float number(const ts::Arrays& arrays, const std::string& name) { return arrays.at(name).values<float>()[0]; }
float number(const ts::Program& step, const std::string& name) { return step.state().get(name).values<float>()[0]; }

TEST_CASE("a pattern is a name or its start up to a dot, and a star stands for anything") {
  for (const char* pattern : {"a.b1.weight", "a", "a.", "a.b1", "*", "*.weight", "a.*.weight", "*b*", "*.b1", "a.b*"})
    CHECK_MESSAGE(ts::detail::matches_pattern("a.b1.weight", pattern), pattern);
  for (const char* pattern : {"", "a.b", "b1", "weight", "*.b", "*.weigh", "a.b1.weight.", "a.b1.weights", "*x*"})
    CHECK_MESSAGE(!ts::detail::matches_pattern("a.b1.weight", pattern), pattern);
}

TEST_ON_DEVICES("groups have their own rates under one clip norm, and the norm and the rates can be read") {
  ts::Graph g;
  const Value loss = parameter(g, "body.w", {}, 0) * 3 + parameter(g, "head.w", {}, 0) * 4;
  const ts::Training training = ts::minimize(
      loss, ts::Sgd{.rate = 1},
      {.clip_norm = 1, .schedule = ts::nn::step_decay(1, 0.5), .groups = {{.match = {"head"}, .rate = 10}}});
  const auto norm = g.output(training.gradient_norm);
  const auto rate = g.output(training.scheduled_rate);
  const auto head_rate = g.output(training.groups[0].scheduled_rate);
  ts::Program step = ts::compile(g, {.device = device});
  step();
  CHECK(number(step, "body.w") == doctest::Approx(-0.6));
  CHECK(number(step, "head.w") == doctest::Approx(-8));
  CHECK(Floats{step.read(norm), step.read(rate), step.read(head_rate)} == Floats{5, 1, 10});
  step.set(training.groups[0].rate, 2);
  step();
  CHECK(number(step, "head.w") == doctest::Approx(-8.8));
  CHECK(step.read(rate) == doctest::Approx(0.5));
  CHECK_REFUSED(step.set(training.groups[0].rate, -1), "optimizer.rate_", "not negative");
}

TEST_CASE("a checkpoint's rates find their groups in another order") {
  const auto compile = [](const std::vector<ts::ParameterGroup>& groups) {
    ts::Graph g;
    ts::minimize(parameter(g, "a", {}, 0) + parameter(g, "b", {}, 0), ts::Sgd{}, {.groups = groups});
    return ts::compile(g, {.device = Device::host});
  };
  const ts::ParameterGroup a{.match = {"a"}, .rate = 1};
  const ts::ParameterGroup b{.match = {"b"}, .rate = 10};
  const io_test::Scratch scratch;
  ts::Program first = compile({a, b});
  first();
  first.state().save(scratch.path("run"));
  ts::Program second = compile({b, a});
  second.state().load(scratch.path("run"));
  second();
  CHECK(Floats{number(second, "a"), number(second, "b")} == Floats{-2, -20});
}

TEST_CASE("each setting comes from the first group that gives it") {
  ts::Graph g;
  Value loss = parameter(g, "body.weight", {}, 1) * 0;
  for (const char* name : {"body.bias", "head.weight", "head.bias"}) loss = loss + parameter(g, name, {}, 1) * 0;
  ts::minimize(loss, ts::AdamW{.rate = 0.5, .weight_decay = 0.5},
               {.groups = {{.match = {"*.bias"}, .weight_decay = 0.25},
                           {.match = {"head"}, .rate = 1, .weight_decay = 0.75},
                           {.match = {"head.bias"}, .rate = 0}}});
  ts::Program step = ts::compile(g, {.device = Device::host});
  step();
  CHECK(Floats{number(step, "body.weight"), number(step, "body.bias"), number(step, "head.weight"),
               number(step, "head.bias")} == Floats{0.75, 0.875, 0.25, 0.75});
}

struct Plain {
  double rate = 1;
  static Value next(const ts::Trained& p, Value now, Value /*step*/) { return p.value - now * p.grad; }
};

TEST_CASE("patterns that match nothing and settings that mean nothing are refused") {
  ts::Graph g;
  const Value loss = parameter(g, "a.w", {}) + parameter(g, "b.w", {});
  const auto refusal = [&](const ts::TrainingOptions& options) {
    return error_of([&] { ts::minimize(loss, Plain{}, options); });
  };
  check_says(refusal({.only = {"a", "*.lora"}}), {"'*.lora' to train"});
  check_says(refusal({.frozen = {"*.w"}, .only = {"a"}}), {"not frozen"});
  check_says(refusal({.groups = {{.match = {"a", "c"}, .rate = 1}}}), {"'c' to put in a group"});
  check_says(refusal({.groups = {{.rate = 1}}}), {"no pattern"});
  check_says(refusal({.groups = {{.match = {"a"}, .rate = -1}}}), {"rate", "-1"});
  check_says(refusal({.ema_decay = 1}), {"below 1"});
  check_says(refusal({.groups = {{.match = {"b"}, .weight_decay = 1}}}), {"'b.w'", "no `weight_decay`"});
}

TEST_CASE("programs that share an optimizer agree on its groups' rates") {
  const ts::State state(Device::host);
  const auto compile = [&](double rate) {
    ts::Graph g;
    ts::minimize(parameter(g, "w", {}), ts::Sgd{}, {.groups = {{.match = {"w"}, .rate = rate}}});
    return ts::compile(g, {.state = state});
  };
  static_cast<void>(compile(1));
  CHECK_NOTHROW(compile(1));
  CHECK_REFUSED(compile(2), "another rate for a group");
}

TEST_CASE("a linear schedule rises from zero and falls to zero") {
  ts::Graph g;
  const auto training =
      ts::minimize(parameter(g, "w", {}), ts::Sgd{.rate = 4}, {.schedule = ts::nn::warmup_linear(2, 6)});
  const auto rate = g.output(training.scheduled_rate);
  ts::Program step = ts::compile(g, {.device = Device::host});
  Floats rates;
  for (int i = 0; i < 8; ++i) rates.push_back(step().read(rate));
  CHECK(rates == Floats{0, 2, 4, 3, 2, 1, 0, 0});
}

/// y = w x + frozen, with an average of w that moves half of the way at each update.
struct Averaging {
  explicit Averaging(std::optional<ts::TrainingOptions> options) {
    if (options) norm.emplace(g.output(ts::minimize(y, ts::Sgd{.rate = 1}, *options).gradient_norm));
  }

  ts::Graph g;
  ts::Input<float, Shape<>> x = g.input<float, Shape<>>("x");
  ts::Output<float, Shape<>> y =
      g.output(g.parameter<float, Shape<>>("w", {1.0}) * x + g.parameter<float, Shape<>>("frozen"));
  std::optional<ts::Output<float, Shape<>>> norm;
};

TEST_ON_DEVICES("the average starts from the loaded weights, and moves only with updates") {
  const Averaging training(
      ts::TrainingOptions{.accumulate = 2, .loss_scaling = ts::LossScaling{}, .only = {"w"}, .ema_decay = 0.5});
  const Averaging evaluation(std::nullopt);
  ts::Program step = ts::compile(training.g, {.device = device});
  ts::Program evaluate = ts::compile(evaluation.g, {.state = step.state(), .averaged = true});
  const auto averaged = [&] { return evaluate(evaluation.x = Floats{1}).read(evaluation.y); };
  CHECK(averaged() == 1);
  step.state().set("w", {Floats{16}, {}});
  CHECK(averaged() == 16);
  step.state().set("w", {Floats{8}, {}});

  Floats averages;
  Floats norms;
  for (const float x : {1.0F, 3.0F, 1.0F, INFINITY, 2.0F, 2.0F}) {
    norms.push_back(step(training.x = Floats{x}).read(*training.norm));
    averages.push_back(averaged());
  }
  CHECK(averages == Floats{8, 7, 7, 7, 7, 5.5});
  CHECK(norms == Floats{1, 2, 1, INFINITY, 2, 2});
  CHECK(number(step.state().weights({.averaged = true}), "w") == 5.5);
  CHECK(number(step, "w") == 4);
  CHECK_REFUSED(ts::compile(training.g, {.state = step.state(), .averaged = true}), "'w'", "is trained");
  CHECK_REFUSED(ts::compile(evaluation.g, {.device = device, .averaged = true}), "no average");
}

TEST_CASE("a refused call does not start an average") {
  ts::Graph g;
  const auto x = g.input<float, Shape<1>>("x");
  ts::minimize(sum(parameter(g, "a", {1}, 10) * Value(x), {}), ts::Sgd{.rate = 1}, {.ema_decay = 0.5});
  ts::Program step = ts::compile(g, {.device = Device::host});
  CHECK_REFUSED(step(x = Floats{2, 2}), "'x'");
  step.state().set("a", ts::Array(Floats{3}, {1}));
  step(x = Floats{2});
  CHECK(number(step.state().weights({.averaged = true}), "a") == 2);
}

TEST_CASE("a first run that raises a fault does not start an average, and an update does") {
  ts::Graph g;
  const auto x = g.input<float, Shape<1>>("x");
  fail_if(Value(x) < 0, "negative");
  ts::minimize(sum(parameter(g, "a", {1}, 10) * Value(x), {}), ts::Sgd{.rate = 1}, {.ema_decay = 0.5});
  ts::Program step = ts::compile(g, {.device = Device::host});
  CHECK_REFUSED((step(x = Floats{-2}), step.wait()), "negative");
  step.state().set("a", ts::Array(Floats{3}, {1}));
  step(x = Floats{2});
  step.state().set("a", ts::Array(Floats{7}, {1}));
  CHECK(number(step.state().weights({.averaged = true}), "a") == 2);
}

TEST_CASE("a schedule's negative factor is a fault, and changes nothing") {
  ts::Graph g;
  ts::minimize(sum(parameter(g, "a", {1}, 10), {}), ts::Sgd{.rate = 1},
               {.schedule = [](Value steps) { return 0.5 - steps; }});
  ts::Program step = ts::compile(g, {.device = Device::host});
  step();
  CHECK_REFUSED((step(), step.wait()), "factor that is negative");
  CHECK(number(step.state().weights(), "a") == 9.5);
}

TEST_CASE("an average is saved, resumed and loaded as the weights") {
  const io_test::Scratch scratch;
  const Averaging training(ts::TrainingOptions{.ema_decay = 0.5});
  const Averaging plain(ts::TrainingOptions{});
  const Averaging evaluation(std::nullopt);
  ts::Program step = ts::compile(training.g, {.device = Device::host});
  step(training.x = Floats{4});
  step.state().save(scratch.path("run"));
  step.state().save(scratch.path("averaged"), {.averaged = true});
  CHECK(ts::read_safetensors(scratch.path("averaged")) == step.state().weights({.averaged = true}));

  ts::Program resumed = ts::compile(training.g, {.device = Device::host});
  resumed.state().load(scratch.path("run"));
  resumed(training.x = Floats{4});
  CHECK(number(resumed.state().weights({.averaged = true}), "w") == -4);

  ts::Program evaluate = ts::compile(evaluation.g, {.device = Device::host});
  evaluate.state().load(scratch.path("run"), {.averaged = true});
  CHECK(number(evaluate, "w") == -1);
  CHECK_REFUSED(evaluate.state().load(scratch.path("averaged"), {.averaged = true}), "no average");
  CHECK_REFUSED(evaluate.state().weights({.averaged = true}), "no average");

  ts::Program without = ts::compile(plain.g, {.device = Device::host});
  without(plain.x = Floats{8});
  without.state().save(scratch.path("plain"));
  resumed.state().load(scratch.path("plain"));
  CHECK(number(resumed.state().weights({.averaged = true}), "w") == -7);
}

TEST_CASE("a split step gives its norm in backward, and a forward alone leaves the average") {
  ts::Graph g;
  const auto dy = g.input<float, Shape<>>("dy");
  const auto y = g.output(g.parameter<float, Shape<>>("w") * g.parameter<float, Shape<>>("frozen", {2.0}));
  const auto norm =
      g.output(ts::minimize(outside_loss(y, dy), ts::Sgd{.rate = 1}, {.only = {"w"}, .ema_decay = 0.75}).gradient_norm);
  ts::SplitProgram step = ts::compile_split(g, {.device = Device::host, .frozen_dtype = DType::bf16});
  static_cast<void>(step.forward());
  CHECK(step.backward(step.forward().saved, dy = Floats{-4}).read(norm) == 8);
  CHECK(number(step.state().weights({.averaged = true}), "w") == 2);
}

TEST_CASE("frozen weights in bf16 and offloaded averages serve loops and recomputed regions") {
  const auto build = [](ts::Graph& g) {
    const auto layer = [](const auto& h) { return tanh(ts::nn::linear<16>("frozen", h)); };
    const auto first = g.parameter<float, Shape<16, 16>>("first", {ts::nn::normal(0, 1)});
    return g.output(sum(ts::checkpoint(layer, ts::scan(first * 1, ts::Steps<2>{}, layer))));
  };
  ts::Graph g;
  ts::minimize(build(g), ts::Sgd{.rate = 1}, {.only = {"first"}, .ema_decay = 0.5});
  ts::Graph evaluation;
  const auto y = build(evaluation);
  ts::Program narrow = ts::compile(g, {.device = Device::host,
                                       .sharding = {.bucket_bytes = 8},
                                       .offload = {.optimizer = true},
                                       .frozen_dtype = DType::bf16});
  ts::Program wide = ts::compile(g, {.device = Device::host});
  wide.state().load(narrow.state().weights());
  const auto averaged = [&](ts::Program& step) {
    step();
    ts::Program evaluate = ts::compile(evaluation, {.state = step.state(), .averaged = true});
    return evaluate().read(y);
  };
  CHECK(averaged(narrow) == doctest::Approx(averaged(wide)));
}

/// Frozen layers with a tied head, and a low-rank adapter beside each.
template <ts::Real T>
struct Adapted {
  static constexpr int width = 128;

  explicit Adapted(const std::optional<ts::TrainingOptions>& options) {
    constexpr ts::nn::LinearOptions bare{.bias = false};
    auto h = ts::nn::embedding<256, width, T>("tokens", ids);
    for (const std::string name : {"0", "1", "2", "3", "4", "5"}) {
      const auto x = ts::nn::rms_norm(name + ".norm", h);
      h = h + ts::nn::linear<width>(name, x) +
          ts::nn::linear<width, bare>(name + ".lora_b", ts::nn::linear<1, bare>(name + ".lora_a", x));
    }
    loss.emplace(g.output(cross_entropy(ts::nn::linear<256, bare>("tokens", h) * 0.01, ids)));
    if (options) ts::minimize(*loss, ts::Sgd{.rate = 0.1}, *options);
  }

  float run(ts::Program& step) const { return step(ids = std::vector<std::int32_t>{3, 200}).read(*loss); }

  ts::Graph g;
  ts::Input<std::int32_t, Shape<2>> ids = g.input<std::int32_t, Shape<2>>("ids");
  std::optional<ts::Output<float, Shape<>>> loss;
};

template <ts::Real T>
void check_frozen_in_bf16(Device device) {
  const Adapted<T> model(ts::TrainingOptions{.only = {"*.lora_*"}});
  ts::Program narrow = ts::compile(model.g, {.device = device, .frozen_dtype = DType::bf16});
  ts::Program wide = ts::compile(model.g, {.device = device});
  for (const auto& [name, array] : narrow.state().weights())
    CHECK(array.dtype() == (name.find("lora") == std::string::npos ? DType::bf16 : DType::f32));
  wide.state().load(narrow.state().weights());
  for (int i = 0; i < 2; ++i) CHECK(model.run(narrow) == doctest::Approx(model.run(wide)).epsilon(0.01));
  CHECK(narrow.report().state_bytes < 0.55 * static_cast<double>(wide.report().state_bytes));
  if (device != Device::host) return;
  const ts::Options on_one_stream{.streams = 1, .device = device, .frozen_dtype = DType::bf16};
  CHECK(ts::compile(model.g, on_one_stream).report().peak_bytes() < wide.report().state_bytes);

  const Adapted<T> evaluation(std::nullopt);
  ts::Program evaluate = ts::compile(evaluation.g, {.state = narrow.state()});
  const float loss = evaluation.run(evaluate);
  CHECK(loss == doctest::Approx(model.run(narrow)));
  CHECK_REFUSED(ts::compile(Adapted<T>(ts::TrainingOptions{}).g, {.state = narrow.state()}), "'tokens.weight'",
                "frozen in bf16");
}

TEST_ON_DEVICES("ordinary layers hold frozen weights in bf16, with no lasting wider copy") {
  check_frozen_in_bf16<ts::bf16>(device);
  check_frozen_in_bf16<float>(device);
}

TEST_CASE("the handle of a parameter that is held in bf16 still reads and sets floats") {
  ts::Graph g;
  const auto w = g.parameter<float, Shape<>>("w", {2.0});
  const auto y = g.output(stop_gradient(w) * 2);
  CHECK_REFUSED(ts::compile(g, {.frozen_dtype = DType::i32}), "not in i32");
  ts::Program program = ts::compile(g, {.device = Device::host, .frozen_dtype = DType::bf16});
  program.set(w, 257);
  CHECK(program.read(w) == 256);
  CHECK(program().read(y) == 512);
}

}  // namespace recipe_tests

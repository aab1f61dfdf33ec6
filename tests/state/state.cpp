#include "support/testing.hpp"

namespace state_tests {

using namespace testing;
using ts::Policy;

inline constexpr ts::Symbol<"batch"> batch;

/// Compiles a graph as planned by default and at its least budget, and on the host at one between.
void at_every_budget(const ts::Graph& graph, Device device, const std::function<void(ts::Program&)>& check) {
  ts::Program program = ts::compile(graph, {.device = device});
  check(program);
  const std::int64_t most = program.report().peak_bytes();
  const std::int64_t least = least_budget(graph, {.device = device});
  const int parts = device == Device::host ? 2 : 1;
  for (int part = 0; part < parts; ++part) {
    const std::int64_t budget = least + std::max<std::int64_t>(most - least, 0) * part / parts;
    CAPTURE(budget);
    program = ts::compile(graph, {.memory_budget = budget, .device = device});
    check(program);
  }
}

/// Zero, by way of products that a budget wants to recompute from x, and whose gradient is zero too.
Value ballast(Value x) {
  const Value weight = parameter(x.graph(), "ballast", {16, 16});
  Value h = reshape(broadcast(reshape(x, {1, x.type().elements()}), {16384 / x.type().elements(), x.type().elements()}),
                    {1024, 16});
  for (int i = 0; i < 3; ++i) h = sin(matmul(h, weight));
  return sum(h, {}) * 0;
}

std::vector<Policy> policies(Device device) {
  if (device != Device::host || is_sanitized) return {Policy::must_recompute};
  return {Policy::automatic, Policy::must_recompute, Policy::must_save};
}

TEST_ON_DEVICES("backward sees the mask that forward saw") {
  for (const Policy policy : policies(device)) {
    ts::Graph g;
    const Value x = parameter(g, "x", {4096}, 1);
    const auto drop = [](Value h) { return dropout(h, 0.5); };
    const Value y = tag(policy == Policy::must_recompute ? ts::checkpoint(drop, x) : drop(x), policy);
    const std::string kept = output(y);
    const std::string grad = output(gradient(sum(y, {}) + ballast(y), x));
    at_every_budget(g, device, [&](ts::Program& program) {
      for (int step = 0; step < 2; ++step) {
        program();
        const Floats values = read(program, kept);
        CHECK(read(program, grad) == values);
        CHECK(std::ranges::count(values, 0.0F) + std::ranges::count(values, 2.0F) == 4096);
        CHECK(std::abs(std::ranges::count(values, 0.0F) - 2048) < 160);
      }
    });
  }
}

TEST_ON_DEVICES("each step has a new mask, and a seed repeats them") {
  ts::Graph g;
  const Value x = parameter(g, "x", {4096}, 1);
  const std::string y = output(dropout(x, 0.5));
  const std::string other = output(dropout(x, 0.5));
  ts::Program program = ts::compile(g, {.device = device, .seed = 7});
  const auto three_masks = [&] {
    std::vector<Floats> masks;
    for (int step = 0; step < 3; ++step) {
      program();
      masks.push_back(read(program, y));
    }
    return masks;
  };
  const std::vector<Floats> first = three_masks();
  CHECK((first[0] != first[1] && first[1] != first[2] && first[0] != first[2]));
  CHECK(read(program, other) != first[2]);
  program.state().reseed(7);
  CHECK(three_masks() == first);
  program.state().reseed(8);
  CHECK(three_masks()[0] != first[0]);
}

TEST_ON_DEVICES("a recomputed batch norm updates its statistics once") {
  for (const Policy policy : policies(device)) {
    ts::Graph g;
    const auto x = g.input<float, Shape<4, 1>>("x");
    const auto normalize = [](const ts::Tensor<float, Shape<4, 1>>& h) { return ts::nn::batch_norm("bn", h); };
    const Value y = tag(policy == Policy::must_recompute ? ts::checkpoint(normalize, x) : normalize(x), policy);
    minimize(sum(sin(y), {}) + ballast(y), ts::Sgd{});
    at_every_budget(g, device, [&](ts::Program& program) {
      program(x = Floats{1, 2, 3, 4});
      CHECK(program.state().get("bn.running_mean").values<float>()[0] == doctest::Approx(0.25));
      CHECK(program.state().get("bn.running_var").values<float>()[0] == doctest::Approx(1.066667));
      CHECK(program.state().get("bn.num_batches_tracked").values<std::int64_t>()[0] == 1);
    });
  }
}

TEST_ON_DEVICES("a recomputed value reads state from before its update") {
  for (const Policy policy : policies(device)) {
    ts::Graph g;
    const Value x = parameter(g, "x", {4096}, 1);
    const Value s = parameter(g, "s", {4096}, 2);
    const Value y = x * tag(3 * s, policy);
    assign(s, s + 1);
    const std::string grad = output(gradient(sum(y, {}) + ballast(y), x));
    at_every_budget(g, device, [&](ts::Program& program) {
      for (const float expected : {6.0F, 9.0F}) {
        program();
        CHECK(read(program, grad) == Floats(4096, expected));
      }
    });
  }
}

TEST_ON_DEVICES("no update comes before a gradient that reads the old weight") {
  ts::Graph g;
  const Value x = ts::full<float, Shape<1, 1>>(g, 1);
  minimize(sum(matmul(parameter(g, "w2", {1, 1}, 3), matmul(parameter(g, "w1", {1, 1}, 2), x)), {}),
           ts::Sgd{.rate = 1});
  ts::Program program = ts::compile(g, {.device = device});
  program();
  CHECK(program.state().get("w1").values<float>()[0] == -1);
  CHECK(program.state().get("w2").values<float>()[0] == 1);
}

TEST_ON_DEVICES("Adam counts steps on the device, and its rate changes with no new compilation") {
  ts::Graph g;
  const auto w = g.parameter<float, Shape<>>("w", {1});
  const ts::Training training = minimize(w, ts::AdamW{.rate = 0.1, .weight_decay = 0});
  ts::Program program = ts::compile(g, {.device = device});
  for (const double expected : {0.9, 0.8, 0.7}) {
    program();
    CHECK(program.read(w) == doctest::Approx(expected).epsilon(1e-5));
  }
  program.set(training.rate, 0);
  program();
  CHECK(program.read(w) == doctest::Approx(0.7).epsilon(1e-5));
  CHECK(program.read(training.steps) == 4);
}

TEST_ON_DEVICES("state can be swapped, rotated, copied, kept and transposed onto itself") {
  ts::Graph g;
  ts::Values v;
  for (int i = 0; i < 8; ++i) v.push_back(parameter(g, std::to_string(i), {40, 40}));
  const std::array from{1, 0, 3, 4, 2, 0, 6};
  for (std::size_t i = 0; i < from.size(); ++i) assign(v[i], v[from[i]]);
  assign(v[7], transpose(v[7], {1, 0}));
  const std::string old = output(v[0]);

  ts::Program program = ts::compile(g, {.device = device});
  for (int step = 0; step < 2; ++step) {
    const ts::Arrays before = program.state().weights();
    program();
    const ts::Arrays after = program.state().weights();
    for (std::size_t i = 0; i < from.size(); ++i)
      CHECK(after.at(std::to_string(i)) == before.at(std::to_string(from[i])));
    CHECK(after.at("7") == before.at("7").transpose({1, 0}));
    CHECK(read(program, old) == before.at("0").values<float>());
  }
}

struct Model {
  explicit Model(ts::Mode mode) : graph(mode) {
    if (mode == ts::Mode::training) minimize(mean(y * y), ts::Sgd{.rate = 0.1, .momentum = 0.9});
  }

  ts::Graph graph;
  ts::Input<float, Shape<batch, 3>> x = graph.input<float, Shape<batch, 3>>("x");
  ts::Output<float, Shape<batch, 3>> y = graph.output(dropout(ts::nn::batch_norm("bn", x), 0.25));
};

TEST_ON_DEVICES("programs for other modes and batch sizes share one state") {
  const Model training(ts::Mode::training);
  const Model evaluation(ts::Mode::evaluation);
  ts::Program train = ts::compile(training.graph, {.sizes = {batch = 2}, .device = device});
  train(training.x = Floats{1, 2, 3, 3, 6, 9});
  const ts::Arrays trained = train.state().weights();
  CHECK(trained.at("bn.weight").values<float>() != Floats(3, 1));

  ts::Program evaluate = ts::compile(evaluation.graph, {.sizes = {batch = 1}, .state = train.state(), .seed = 5});
  CHECK(evaluate.report().state_bytes == train.report().state_bytes);
  evaluate(evaluation.x = Floats{1, 1, 1});
  CHECK(evaluate.state().weights() == trained);
  const auto at = [&](const char* name) { return trained.at(name).values<float>()[2]; };
  const double normal = (1 - at("bn.running_mean")) / std::sqrt(at("bn.running_var") + 1e-5);
  CHECK(evaluate.read(evaluation.y)[2] == doctest::Approx(normal * at("bn.weight") + at("bn.bias")));

  train = ts::compile(training.graph, {.sizes = {batch = 3}, .state = evaluate.state()});
  train(training.x = Floats(9, 1));
  CHECK(evaluate.state().get("optimizer.steps").values<std::int64_t>()[0] == 2);
}

TEST_CASE("shared state must agree in type and layout, and a refused program adds none") {
  const ts::State state(Device::host);
  ts::Graph first;
  first.parameter<float, Shape<2, 2>>("w");
  static_cast<void>(ts::compile(first, {.state = state}));

  ts::Graph wider;
  parameter(wider, "new", {3});
  parameter(wider, "w", {2, 3});
  CHECK_REFUSED(ts::compile(wider, {.state = state}), here(-1), "'w'", "f32[2, 3]", "f32[2, 2]");
  ts::Graph turned;
  turned.parameter<float, Shape<2, 2>>("w", {.file_axes = {1, 0}});
  CHECK_REFUSED(ts::compile(turned, {.state = state}), here(-1), "'w'", "axes");
  CHECK_REFUSED(ts::compile(first, {.device = Device::cuda, .state = state}), "another device");
  CHECK(state.weights().size() == 1);
}

TEST_CASE("initial values depend on the seed and the name alone") {
  const auto first_values = [](std::uint64_t seed, bool with_another) {
    ts::Graph g;
    if (with_another) parameter(g, "a", {7});
    parameter(g, "w", {4000}, ts::nn::normal(3, 0.5));
    return ts::compile(g, {.device = Device::host, .seed = seed}).state().get("w").values<float>();
  };
  const Floats values = first_values(1, false);
  CHECK(values == first_values(1, true));
  CHECK(values != first_values(2, false));
  double total = 0;
  double squares = 0;
  for (const double x : values) {
    total += x - 3;
    squares += (x - 3) * (x - 3);
  }
  CHECK(std::abs(total / 4000) < 0.03);
  CHECK(std::abs(std::sqrt(squares / 4000) - 0.5) < 0.03);
}

}  // namespace state_tests

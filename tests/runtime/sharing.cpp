// Programs and threads that share a state.

#include <atomic>
#include <limits>
#include <thread>

#include "support/testing.hpp"

namespace sharing_tests {

using namespace testing;

inline constexpr ts::Symbol<"batch"> batch;
using Names = std::vector<std::string>;

/// Each parameter is a number with a gradient of 1.
struct Trainee {
  template <ts::Optimizer Method>
  Trainee(const ts::State& state, const Names& names, const Method& method, const ts::TrainingOptions& options = {}) {
    Value loss = ts::zeros<float, Shape<>>(g);
    for (const std::string& name : names) loss = loss + g.parameter<float, Shape<>>(name);
    training.emplace(minimize(loss, method, options));
    step = ts::compile(g, {.state = state});
  }

  /// How far one run moves the parameter down.
  float moves(const std::string& name) {
    const float before = step->state().get(name).values<float>()[0];
    (*step)();
    return before - step->state().get(name).values<float>()[0];
  }

  ts::Graph g;
  std::optional<ts::Training> training;
  std::optional<ts::Program> step;
};

TEST_CASE("another optimizer of the same name is refused, and one of another name has its own rate and steps") {
  const ts::State state(Device::host);
  Trainee first(state, {"a"}, ts::Sgd{.rate = 1});
  for (int i = 0; i < 3; ++i) CHECK(first.moves("a") == 1);
  CHECK_REFUSED(Trainee(state, {"b"}, ts::Sgd{.rate = 0.25}), "another rate", "`name`");
  CHECK_REFUSED(Trainee(state, {"a"}, ts::AdamW{.rate = 1}), "another type");
  CHECK_REFUSED(Trainee(state, {"a"}, ts::Sgd{.rate = 1}, {.schedule = ts::nn::warmup_cosine(4, 8)}), "schedule");
  CHECK_REFUSED(Trainee(state, {"b"}, ts::Sgd{.rate = 1}, {.accumulate = 2}), "other parameters");
  CHECK_REFUSED(state.get("b"), "no state named");
  CHECK(Trainee(state, {"b"}, ts::Sgd{.rate = 1}, {.schedule = ts::nn::warmup_cosine(4, 8), .name = "b"}).moves("b") ==
        0.25);

  first.step->set(first.training->rate, 0.5);
  CHECK(Trainee(state, {"a"}, ts::Sgd{.rate = 1}).moves("a") == 0.5);
  CHECK(Trainee(state, {"a"}, ts::Sgd{.rate = 0.5}).moves("a") == 0.5);
  CHECK(first.step->read(first.training->steps) == 5);
  CHECK_REFUSED(Trainee(state, {"c"}, ts::Sgd{.rate = 1}), "another rate");
  CHECK(Trainee(state, {"c"}, ts::Sgd{.rate = 0.5}).moves("c") == 0.5);
  CHECK_REFUSED(first.step->set(first.training->rate, 2), "rate of both");
}

TEST_CASE("the same schedule goes on in a second program, and another is refused") {
  const ts::State state(Device::host);
  const auto with = [&](int warmup) {
    return Trainee(state, {"a"}, ts::Sgd{.rate = 1}, {.schedule = ts::nn::warmup_cosine(warmup, 8)}).moves("a");
  };
  CHECK(with(4) == 0.25);
  CHECK(with(4) == 0.5);
  CHECK_REFUSED(with(2), "another schedule");
}

TEST_CASE("an accumulation cannot go on in a program that trains other parameters") {
  const ts::State state(Device::host);
  Trainee first(state, {"trunk", "a"}, ts::Sgd{.rate = 1}, {.accumulate = 2});
  Trainee second(state, {"trunk", "b"}, ts::Sgd{.rate = 1}, {.accumulate = 2});
  CHECK(first.moves("a") == 0);
  CHECK_REFUSED(second.moves("b"), "middle of an accumulation");
  CHECK(Floats{first.moves("a"), second.moves("b"), second.moves("b")} == Floats{1, 0, 1});
}

TEST_CASE("a misspelt frozen layer is refused") {
  const ts::State state(Device::host);
  const Trainee first(state, {"body"}, ts::Sgd{.rate = 1});
  CHECK_REFUSED(Trainee(state, {"bodyy", "head"}, ts::Sgd{.rate = 1}, {.frozen = {"bodyy"}}).moves("head"), "'body'?");
  CHECK(Trainee(state, {"body", "head"}, ts::Sgd{.rate = 1}, {.frozen = {"body"}}).moves("head") == 1);
}

TEST_CASE("two optimizers of one parameter have a momentum each") {
  const ts::State state(Device::host);
  Trainee first(state, {"a"}, ts::Sgd{.rate = 1, .momentum = 0.5});
  Trainee second(state, {"a"}, ts::Sgd{.rate = 1, .momentum = 0.5}, {.name = "second"});
  CHECK(Floats{first.moves("a"), first.moves("a"), second.moves("a"), first.moves("a")} == Floats{1, 1.5, 1, 1.75});
}

TEST_ON_DEVICES("a parameter that was frozen starts its bias correction when it is unfrozen") {
  const ts::State state(device);
  const ts::AdamW adam{.rate = 0.125, .weight_decay = 0};
  Trainee head(state, {"a", "b"}, adam, {.frozen = {"a"}});
  for (int i = 0; i < 100; ++i) (*head.step)();
  Trainee all(state, {"a", "b"}, adam);
  CHECK(all.moves("a") == doctest::Approx(0.125));
  CHECK(all.moves("b") == doctest::Approx(0.125).epsilon(1e-4));
  CHECK(all.step->read(all.training->steps) == 102);
}

TEST_CASE("settings that cannot train are refused") {
  const ts::State state(Device::host);
  const double nan = std::numeric_limits<double>::quiet_NaN();
  CHECK_REFUSED(Trainee(state, {"a"}, ts::AdamW{.beta2 = 1}), "beta2");
  CHECK_REFUSED(Trainee(state, {"a"}, ts::AdamW{.beta1 = -0.1}), "beta1");
  CHECK_REFUSED(Trainee(state, {"a"}, ts::AdamW{.rate = -1}), "rate");
  CHECK_REFUSED(Trainee(state, {"a"}, ts::AdamW{.epsilon = nan}), "epsilon");
  CHECK_REFUSED(Trainee(state, {"a"}, ts::Sgd{.rate = 1e300}), "rate");
  CHECK_REFUSED(Trainee(state, {"a"}, ts::Sgd{.momentum = -1}), "momentum");
  CHECK_REFUSED(Trainee(state, {"a"}, ts::Sgd{.weight_decay = -1}), "weight decay");
  CHECK_REFUSED(Trainee(state, {"a"}, ts::Sgd{.nesterov = true}), "nesterov");
  CHECK_REFUSED(ts::nn::warmup_cosine(1, 2, -1), "cannot fall");
  CHECK_REFUSED(ts::nn::uniform(1, 0), "no finite range");
  CHECK_REFUSED(ts::nn::normal(0, -1), "deviation");
  ts::Graph g;
  const auto x = g.input<float, Shape<2, 2>>("x");
  CHECK_REFUSED(ts::nn::batch_norm("a", x, {.momentum = 9}), "momentum");
  CHECK_REFUSED(ts::nn::layer_norm("b", x, {.epsilon = -1}), "epsilon");
  Trainee good(state, {"a"}, ts::Sgd{.rate = 1});
  CHECK_REFUSED(good.step->set(good.training->rate, -1), "not negative");
  ts::Arrays ascent = state.weights();
  ascent.merge(ts::Arrays{{"optimizer.rate", {Floats{-1}, {}}}, {"optimizer.steps", {DType::i64, {}}}});
  CHECK_REFUSED(good.step->state().load(ascent), "not negative");
  CHECK_REFUSED(good.step->read(g.variable<std::int32_t, Shape<>>("a")), "elements of f32");
  CHECK(good.moves("a") == 1);
}

TEST_CASE("a name is a parameter or a variable, and not both") {
  ts::Graph g;
  g.variable<float, Shape<>>("p");
  CHECK_REFUSED((g.parameter<float, Shape<>>("p")), "a parameter at " + here(), "a variable at " + here(-1));
  g.parameter<float, Shape<>>("q");
  CHECK_REFUSED((g.variable<float, Shape<>>("q")), "'q' is a variable");
}

struct Head {
  Head(const ts::State& state, const std::string& name, ts::Mode mode) : g(mode) {
    const auto y = ts::nn::linear<2>(name, ts::nn::batch_norm(name + "_norm", x));
    if (mode == ts::Mode::training) minimize(sum(y * y), ts::Sgd{});
    g.output(y);
    step = ts::compile(g, {.state = state});
  }

  void run() { (*step)(x = Floats{1, 2}); }

  ts::Graph g;
  ts::Input<float, Shape<2, 1>> x = g.input<float, Shape<2, 1>>("x");
  std::optional<ts::Program> step;
};

TEST_CASE("a misspelt variable does not evaluate at its first value, and a setting does") {
  const ts::State state(Device::host);
  const auto program = [&](const std::string& name, ts::Mode mode) {
    ts::Graph g(mode);
    const auto variable = g.variable<float, Shape<>>(name);
    if (mode == ts::Mode::training) assign(variable, variable + 1);
    g.output(variable * 2);
    return ts::compile(g, {.state = state});
  };
  program("centre", ts::Mode::training)();
  ts::Program misspelt = program("centr", ts::Mode::evaluation);
  CHECK_REFUSED(misspelt(), "'centr'", "Did you mean 'centre'");
  program("temperature", ts::Mode::evaluation)();
  misspelt.state().set("centr", ts::Array(Floats{1}, {}));
  misspelt();
}

TEST_CASE("a misspelt layer does not run on its initial values, or join the model") {
  for (const bool trainer_is_first : {true, false}) {
    const ts::State state(Device::host);
    std::optional<Head> trainer;
    if (trainer_is_first) trainer.emplace(state, "fc", ts::Mode::training);
    Head misspelt(state, "fcc", ts::Mode::evaluation);
    if (!trainer_is_first) trainer.emplace(state, "fc", ts::Mode::training);
    trainer->run();
    CHECK_REFUSED(misspelt.run(), "'fcc_norm.weight'", "Did you mean 'fc_norm.weight'");
    CHECK(state.weights().size() == 7);
    Head(state, "fc", ts::Mode::evaluation).run();

    const ts::State other(Device::host);
    const Head donor(other, "fcc", ts::Mode::evaluation);
    ts::Arrays all = other.weights();
    all.merge(state.weights());
    ts::Arrays partial = all;
    partial.erase("fcc_norm.running_mean");
    CHECK_REFUSED(misspelt.step->state().load(partial), "1 missing");
    misspelt.step->state().load(all);
    misspelt.run();
    CHECK(state.weights() == all);
  }
}

TEST_CASE("a loaded model refuses a misspelt layer too, but not one that the load skipped") {
  const ts::State donor(Device::host);
  const Head trainer(donor, "fc", ts::Mode::training);
  ts::State state(Device::host);
  Head served(state, "fc", ts::Mode::evaluation);
  state.load(donor.weights(), {.skip = {"fc"}});
  served.run();
  CHECK_REFUSED(Head(state, "classifier", ts::Mode::evaluation).run(), "has only its first values");
}

TEST_CASE("a seed for random ops that have one is refused, and reseeding counts before they exist") {
  ts::Graph g;
  const auto y = g.output(dropout(ts::full<float, Shape<64>>(g, 1), 0.5));
  ts::Program first = ts::compile(g, {.device = Device::host, .seed = 1});
  CHECK_REFUSED(ts::compile(g, {.state = first.state(), .seed = 2}), "the seed is 2", "reseed");
  CHECK_REFUSED(ts::compile(g, {.state = first.state(), .seed = 0}), "the seed is 0");
  static_cast<void>(ts::compile(g, {.state = first.state(), .seed = 1}));
  static_cast<void>(ts::compile(g, {.state = first.state()}));
  ts::State early(Device::host);
  early.reseed(1);
  CHECK(ts::compile(g, {.state = early})().read(y) == first().read(y));
}

TEST_ON_DEVICES("threads take turns with a program, and none is given another's output") {
  ts::Graph g;
  const auto x = g.input<float, Shape<batch>>("x");
  const auto total = g.variable<float, Shape<>>("total");
  const auto y = g.output(sum(x));
  assign(total, total + y);
  ts::Program step = ts::compile(g, {.sizes = {batch = 1}, .device = device});
  std::atomic<int> wrong = 0;
  const auto work = [&](int size) {
    for (int i = 0; i < 100; ++i) {
      const ts::Run run = step(x = Floats(size, 1));
      const std::string error = error_of([&] { wrong += run.read(y) != static_cast<float>(size) ? 1 : 0; });
      wrong += error.find("thrown") == std::string::npos && error.find("later run") == std::string::npos ? 1 : 0;
    }
  };
  std::jthread other(work, 2);
  work(1);
  other.join();
  CHECK(wrong == 0);
  CHECK(step.read(total) == 300);
}

TEST_CASE("a program may be handed to a thread and back, but racing threads cannot read its latest output") {
  ts::Graph g;
  const auto x = g.input<float, Shape<>>("x");
  const auto y = g.output(x + 1);
  ts::Program step = ts::compile(g, {.device = Device::host});
  step(x = Floats{1});
  std::jthread([&] { step(x = Floats{2}); }).join();
  CHECK(step.read(y) == 3);

  std::jthread other;
  {
    const ts::detail::StateStore& store = ts::detail::store_of(step.state());
    const auto turn = store.take_turn();
    other = std::jthread([&] { step(x = Floats{4}); });
    while (!store.is_contended) std::this_thread::yield();
    step(x = Floats{5});
  }
  other.join();
  CHECK_REFUSED(step.read(y), "another thread's call");
}

}  // namespace sharing_tests

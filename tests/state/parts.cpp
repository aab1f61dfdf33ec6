#include "io/scratch.hpp"
#include "support/testing.hpp"

namespace state_part_tests {

using namespace testing;
using Names = std::vector<std::string>;

Names names_in(const ts::Arrays& arrays) {
  Names names;
  for (const auto& item : arrays) names.push_back(item.first);
  return names;
}

TEST_ON_DEVICES("only the tensors that are not loaded are initialized, and each once") {
  int draws = 0;
  const ts::Initializer counting([&](std::uint64_t) { return ++draws; });
  ts::Graph g;
  const std::string y = output(parameter(g, "body", {3}, counting) + parameter(g, "head", {3}, counting));
  ts::Program program = ts::compile(g, {.device = device});
  program.state().load({{"body", {Floats{10, 20, 30}, {3}}}}, {.skip = {"h*"}});
  CHECK(draws == 0);
  for (int run = 0; run < 2; ++run) program();
  CHECK(read(program, y) == Floats{11, 22, 33});
  CHECK(draws == 3);
}

TEST_ON_DEVICES("first values may be an array in the file's layout, which is made when it is needed") {
  int calls = 0;
  const ts::Initializer lazily([&] { return ++calls, ts::Array(Floats{1, 2, 3, 4, 5, 6}, {3, 2}); });
  ts::Graph trained;
  ts::minimize(parameter(trained, "other", {}), ts::Sgd{});
  ts::Graph g;
  const auto w = g.parameter<float, Shape<2, 3>>("w", {.initial = lazily, .file_axes = {1, 0}});
  const auto y = g.output(w * g.variable<float, Shape<>>("gain", {ts::Array(Floats{2}, {})}));
  ts::Program program = ts::compile(g, {.state = ts::compile(trained, {.device = device}).state()});
  CHECK(calls == 0);
  CHECK(program().read(y) == Floats{2, 6, 10, 4, 8, 12});
  CHECK(calls == 1);
}

TEST_CASE("first values of the wrong shape are an error, until the tensor is set") {
  ts::Graph g;
  const std::string y = output(parameter(g, "w", {2}, ts::Array(Floats{1, 2, 3}, {3})) * 2);
  ts::Program program = ts::compile(g, {.device = Device::host});
  CHECK_REFUSED(program(), here(-2), "\"w\" is f32[3], not f32[2]");
  program.state().set("w", {Floats{1, 2}, {2}});
  program();
  CHECK(read(program, y) == Floats{2, 4});
}

TEST_CASE("state that is not persistent is neither saved, loaded nor missed") {
  const io_test::Scratch scratch;
  ts::Graph g;
  const auto cache = g.variable<float, Shape<>>("cache", {.initial = 1.0, .persistent = false});
  assign(cache, cache + g.parameter<float, Shape<>>("w", {1.0}));
  CHECK_REFUSED((g.parameter<float, Shape<>>("v", {.persistent = false})), "'v'", "persistent");
  ts::Program program = ts::compile(g, {.device = Device::host});
  program.state().save(scratch.path("run"));
  CHECK(names_in(ts::read_safetensors(scratch.path("run"))) == Names{"w"});
  CHECK(names_in(program.state().weights()) == Names{"w"});
  program();
  program.state().load(scratch.path("run"));
  program.state().load({{"w", {Floats{1}, {}}}, {"cache", {Floats{7, 7}, {2}}}});
  CHECK(program.read(cache) == 2);
}

TEST_CASE("a tied tensor is given under each of its names, and taken under any") {
  ts::Graph g;
  const auto w = g.parameter<float, Shape<>>("tokens.weight", {.aliases = {"head.weight"}});
  ts::minimize(w * parameter(g, "other", {}), ts::Sgd{}, {.only = {"head"}});
  ts::State state = ts::compile(g, {.device = Device::host}).state();
  const auto scalar = [](float x) { return ts::Array(Floats{x}, {}); };
  state.load({{"module.head.weight", scalar(3)}, {"module.other", scalar(1)}});
  CHECK(state.weights() == ts::Arrays{{"head.weight", scalar(3)}, {"other", scalar(1)}, {"tokens.weight", scalar(3)}});
  state.load(state.weights());
  const ts::Arrays untied{{"head.weight", scalar(4)}, {"other", scalar(1)}, {"tokens.weight", scalar(5)}};
  CHECK_REFUSED(state.load(untied), "\"head.weight\" differ", "tied");
  state.load(untied, {.skip = {"head"}});
  CHECK(state.get("head.weight") == scalar(3));

  ts::Graph clashing;
  output(parameter(clashing, "head.weight", {}));
  CHECK_REFUSED(ts::compile(clashing, {.state = state}), "'head.weight' is an alias");
}

TEST_CASE("the trained tensors and the base model together are the whole, and resume its run") {
  const io_test::Scratch scratch;
  const auto compile = [](ts::Mode mode, std::uint64_t seed) {
    ts::Graph g(mode);
    const auto x = g.parameter<float, Shape<4, 2>>("base", {ts::nn::normal(0, 1)});
    const auto loss = sum(sin(ts::nn::linear<2>("head", ts::nn::batch_norm("bn", x))));
    g.output(loss);
    if (mode == ts::Mode::training) ts::minimize(loss, ts::AdamW{.rate = 0.1}, {.only = {"head"}});
    return ts::compile(g, {.device = Device::host, .seed = seed});
  };
  ts::Program step = compile(ts::Mode::training, 1);
  const ts::Arrays base = step.state().weights();
  step();
  const ts::Arrays trained = step.state().weights({.trained_only = true});
  CHECK(names_in(trained) ==
        Names{"bn.num_batches_tracked", "bn.running_mean", "bn.running_var", "head.bias", "head.weight"});
  step.state().save(scratch.path("run"), {.trained_only = true});
  CHECK(!ts::read_safetensors(scratch.path("run")).contains("base"));

  ts::Program evaluate = compile(ts::Mode::evaluation, 2);
  CHECK_REFUSED(evaluate.state().weights({.trained_only = true}), "no trained tensors");
  CHECK_REFUSED(evaluate.state().load(trained), "missing", ".partial");
  evaluate.state().load(trained, {.partial = true});
  CHECK_REFUSED(evaluate(), "'base'", "not been loaded");
  evaluate.state().load(base);
  evaluate.state().load(trained, {.partial = true});
  evaluate();
  CHECK(evaluate.state().weights() == step.state().weights());

  ts::Program resumed = compile(ts::Mode::training, 3);
  resumed.state().load(base);
  resumed.state().load(scratch.path("run"), {.partial = true});
  step();
  resumed();
  CHECK(resumed.state().weights() == step.state().weights());
}

}  // namespace state_part_tests

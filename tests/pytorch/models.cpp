#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "io/scratch.hpp"
#include "pytorch/archives.hpp"

namespace pytorch_test::models {

using namespace testing;
using ts::pytorch::Model;

const ts::Extent batch = ts::Extent::named("batch");

ts::Arrays recorded(const std::string& name) { return ts::read_safetensors(path_of(name + ".safetensors")); }

void check_close(const ts::Array& got, const ts::Array& wanted, double tolerance = 1e-4) {
  REQUIRE(got.shape() == wanted.shape());
  const Floats a = got.values<float>();
  const Floats b = wanted.values<float>();
  for (std::size_t i = 0; i < a.size(); ++i) REQUIRE(a[i] == doctest::Approx(b[i]).epsilon(tolerance));
}

/// The state has exactly the tensors of PyTorch's state_dict.
void check_weights(const ts::State& state, const ts::Arrays& expected, double tolerance = 1e-4) {
  ts::Arrays weights = state.weights();
  for (const auto& item : expected) {
    if (!item.first.starts_with("after.")) continue;
    CAPTURE(item.first);
    const auto found = weights.extract(item.first.substr(6));
    REQUIRE(!found.empty());
    CHECK(found.mapped().dtype() == item.second.dtype());
    check_close(found.mapped(), item.second, tolerance);
  }
  CHECK(weights.empty());
}

/// The step that make_archives.py records.
ts::State check_step(const Model& model, const ts::Arrays& expected, Device device, double tolerance = 1e-4,
                     ts::Mode mode = ts::Mode::training) {
  ts::Graph g(mode);
  std::vector<ts::pytorch::Argument> arguments;
  std::vector<ts::Binding> bindings;
  std::map<std::string, std::int64_t> sizes;
  for (const ts::pytorch::Input& each : model.inputs()) {
    const ts::Array& data = expected.at("input." + std::to_string(arguments.size()));
    const auto x = g.input(each.name, each.type);
    arguments.emplace_back(x);
    bindings.push_back(x = data);
    for (std::size_t axis = 0; axis < data.shape().size(); ++axis) {
      if (!each.type.shape[axis].is_constant()) sizes[to_string(each.type.shape[axis])] = data.shape()[axis];
    }
  }
  const ts::pytorch::Results results = model.call(arguments);
  std::vector<std::string> outputs;
  Value loss = ts::full(g, {DType::f32}, 0);
  for (std::size_t i = 0; i < results.size(); ++i) {
    outputs.push_back(output(results[i]));
    const Value y = cast(results[i], DType::f32);
    loss = loss + mean(y * y, {});
  }
  ts::minimize(loss, ts::Sgd{.rate = 1});

  ts::Options options{.device = device};
  for (const auto& item : sizes) options.sizes.push_back({item.first, item.second});
  ts::Program step = ts::compile(g, options);
  step(bindings);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    CAPTURE(i);
    check_close(step.read_output(outputs[i]), expected.at("result." + std::to_string(i)), tolerance);
  }
  check_weights(step.state(), expected, tolerance);
  return step.state();
}

TEST_ON_DEVICES("an exported convnet trains as in PyTorch, with its statistics, frozen bias and unused parameter") {
  check_step(exported("convnet"), recorded("convnet"), device);
}

TEST_CASE("a functionalized export updates its buffers too") {
  check_step(exported("functional"), recorded("convnet"), Device::host);
}

TEST_ON_DEVICES("an exported text model keeps its weights tied, and its constants out of the state_dict") {
  ts::State state = check_step(exported("text"), recorded("text"), device);
  const ts::Array ones(Floats(28, 1), {7, 4});
  state.load({{"head.weight", ones}});
  CHECK(state.get("tokens.weight") == ones);
}

TEST_ON_DEVICES("writes through views, detach and no_grad give PyTorch's values and gradients") {
  check_step(exported("writes"), recorded("writes"), device);
}

TEST_ON_DEVICES("the graph computes numbers that follow from a named extent or from item()") {
  check_step(exported("numbers"), recorded("numbers"), device);
}

TEST_ON_DEVICES("torch.cond branches on data or on a size, and a parameter with no elements stays in the state_dict") {
  check_step(exported("branches"), recorded("branches"), device);
}

TEST_CASE("an export whose image sides are free trains at other sides") {
  check_step(exported("images"), recorded("images"), Device::host);
}

TEST_CASE("a parameter that needs no gradient can be held in bf16, and is then read where it lies") {
  ts::Graph g;
  const Value y = exported("numbers", {.bf16 = true})(input(g, "x", {5, 3}, DType::bf16));
  ts::minimize(mean(y, {}), ts::Sgd{.rate = 1});
  const ts::Program held = ts::compile(g, {.device = Device::host, .frozen_dtype = DType::bf16});
  CHECK(held.state().get("layer.weight").dtype() == DType::bf16);
  CHECK(held.state().get("layer.bias").dtype() == DType::f32);
  CHECK(held.report().steps.size() < ts::compile(g, {.device = Device::host}).report().steps.size());
}

TEST_CASE("an exported model resumes from a checkpoint, under a budget and with accumulation") {
  const io_test::Scratch scratch;
  const ts::Array data = recorded("convnet").at("input.0");
  ts::Graph g;
  const auto images = g.input("images", {DType::f32, {batch, 3, 4, 4}});
  const Value logits = ts::checkpoint(exported("convnet"), Value(images));
  ts::minimize(mean(logits * logits, {}), ts::AdamW{.rate = 0.1}, {.accumulate = 2});
  ts::Options options{.sizes = {{"batch", 3}}, .device = Device::host};
  options.memory_budget = least_budget(g, options);
  options.deterministic = true;
  ts::Program first = ts::compile(g, options);
  ts::Program second = ts::compile(g, options);
  for (int i = 0; i < 3; ++i) first(images = data);
  first.state().save(scratch.path("run"));
  second.state().load(scratch.path("run"));
  first();
  second(images = data);
  CHECK(first.state().weights() == second.state().weights());
  CHECK(second.state().get("norm.num_batches_tracked").values<std::int64_t>()[0] == 4);
}

TEST_ON_DEVICES("an autocast region computes in the types that PyTorch recorded") {
  const Model model = exported("autocast");
  check_step(model, recorded("autocast"), device, 2e-2);
  ts::Graph g;
  const auto results = model.call({input(g, "x", {5, 3})});
  CHECK(results[0].dtype() == DType::bf16);
  CHECK(results[1].dtype() == DType::f32);
}

TEST_ON_DEVICES("the option bf16 narrows activations, and leaves weights in f32") {
  check_step(exported("convnet", {.bf16 = true}), recorded("convnet"), device, 3e-2);
  check_step(exported("text", {.bf16 = true}), recorded("text"), device, 5e-2);
  ts::Graph g;
  const Value images = input(g, "x", {2, 3, 4, 4}, DType::bf16);
  CHECK(exported("convnet", {.bf16 = true})(images).dtype() == DType::bf16);
  CHECK_REFUSED(exported("convnet")(images), "'images' is bf16[2, 3, 4, 4]", "needs the option bf16");
}

TEST_CASE("either export evaluates on the state that the other trained, and changes none of it") {
  const ts::State state = check_step(exported("convnet"), recorded("convnet"), Device::host);
  const ts::Arrays expected = recorded("evaluation");
  for (const char* name : {"convnet", "evaluation"}) {
    ts::Graph g(ts::Mode::evaluation);
    const auto images = g.input<float, Shape<3, 3, 4, 4>>("images");
    const auto logits = g.output(ts::Tensor<float, Shape<3, 5>>(exported(name)(images)));
    ts::Program evaluate = ts::compile(g, {.state = state});
    evaluate(images = expected.at("input.0"));
    check_close({evaluate.read(logits), {3, 5}}, expected.at("result.0"));
    check_weights(state, recorded("convnet"));
  }
}

TEST_CASE("a second call sees the first one's buffers, and a prefix gives a model state of its own") {
  const Model model = exported("convnet");
  const ts::Array data = recorded("convnet").at("input.0");
  ts::Graph g;
  const auto images = g.input("images", {DType::f32, {3, 3, 4, 4}});
  output(model(images) + model(images) + exported("convnet", {.prefix = "teacher"})(images));
  ts::Program step = ts::compile(g, {.device = Device::host});
  step(images = data);
  const auto first = [&](const char* name) { return step.state().get(name).values<float>()[0]; };
  CHECK(first("norm.num_batches_tracked") == 2);
  CHECK(first("teacher.norm.num_batches_tracked") == 1);
  CHECK(first("norm.running_mean") == doctest::Approx(1.9 * first("teacher.norm.running_mean")).scale(0));
}

TEST_CASE("inputs go by position or keyword, and results by position or name") {
  const Model model = exported("text");
  REQUIRE(model.inputs().size() == 2);
  CHECK(to_string(model.inputs()[1].type) == "f32[batch, ids_1]");
  CHECK(model.inputs()[1].example == Sizes{2, 3});

  ts::Graph g;
  const Value ids = g.input("ids", {DType::i32, {batch, 5}});
  const Value mask = g.input("mask", {DType::f32, {batch, 5}});
  const auto results = model.call({{"mask", mask}, ids});
  CHECK(results.names() == std::vector<std::string>{"logits", "hidden.0", "hidden.1"});
  CHECK(results["logits"].shape() == ts::Dims{batch * 5, 7});
  CHECK(results["hidden.1"].id() == results[2].id());

  CHECK_REFUSED(results["loss"], "no result 'loss'", "logits, hidden.0");
  CHECK_REFUSED(results[3], "no result 3");
  CHECK_REFUSED(model({ids, mask}), here(), "3 results", "Model::call");
  CHECK_REFUSED(model.call({ids}), here(), "'mask' is missing", "ids: i64[batch, ids_1]");
  CHECK_REFUSED(model.call({ids, mask, mask}), "too many");
  CHECK_REFUSED(model.call({ids, {"ids", ids}}), "'ids' is given twice");
  CHECK_REFUSED(model.call({ids, {"masks", mask}}), "no input 'masks'");
  CHECK_REFUSED(model.call({mask, mask}), "'ids' is f32[batch, 5]");
  CHECK_REFUSED(model.call({ids, input(g, "other", {2, 5})}), "axis 0 of the input 'mask' is 2", "needs batch");
  CHECK_REFUSED(exported("convnet")(input(g, "large", {2, 3, 8, 8})), "axis 2", "needs 4", "dynamic_shapes");
}

TEST_CASE("sizes that the export did not allow for are refused, in the call or when they get values") {
  const Model model = exported("guarded");
  const auto call_with = [&](const ts::Dims& shape, std::int64_t rows) {
    ts::Graph g;
    output(model(g.input("x", {DType::f32, shape})));
    return ts::compile(g, {.sizes = {{"batch", rows}}, .device = Device::host});
  };
  CHECK_NOTHROW(call_with({batch, 7}, 1));
  CHECK_NOTHROW(call_with({batch, 4}, 8));
  CHECK_REFUSED(call_with({batch, 4}, 9), "axis 0 of the input 'x' is 9", "at most 8");
  CHECK_REFUSED(call_with({batch, 5}, 2), "(L['x'].size()[1] % 3) == 1", "[2, 5]");
  CHECK_REFUSED(call_with({9, 4}, 2), "the model called at", "at most 8");
}

TEST_CASE("a model that writes its input changes the caller's variable") {
  ts::Graph g;
  const auto cache = g.variable("cache", {DType::f32, {3}}, {1});
  const std::string old = output(exported("writes_input")({ts::full(g, {DType::f32, {2}}, 2), cache}));
  ts::Program step = ts::compile(g, {.device = Device::host});
  step();
  step();
  CHECK(read(step, old) == Floats{1, 3, 3});
  CHECK(step.read(cache).values<float>() == Floats{1, 5, 5});
}

TEST_ON_DEVICES("exported dropout and stochastic depth drop at their rates, anew in each step, and not in evaluation") {
  constexpr std::int64_t rows = 2000;
  for (const ts::Mode mode : {ts::Mode::training, ts::Mode::evaluation}) {
    ts::Graph g(mode);
    const auto results = exported("random").call({ts::full(g, {DType::f32, {rows, 8}}, 1)});
    const std::vector names{output(results[0]), output(results[1])};
    ts::Program step = ts::compile(g, {.device = device});
    for (const int i : {0, 1}) {
      step();
      const Floats values = read(step, names[i]);
      const double rate = mode == ts::Mode::evaluation ? 0 : i == 0 ? 0.25 : 0.2;
      const double draws = i == 0 ? 8 * rows : rows;
      const double dropped = static_cast<double>(std::ranges::count(values, 0)) / (8 * rows);
      CHECK(std::abs(dropped - rate) <= 4 * std::sqrt(rate * (1 - rate) / draws));
      CHECK(std::ranges::all_of(values, [&](float x) { return x == 0 || x == doctest::Approx(1 / (1 - rate)); }));
      bool rows_are_whole = true;
      for (std::size_t k = 0; k < values.size(); ++k) rows_are_whole &= values[k] == values[k - k % 8];
      CHECK(rows_are_whole == (i == 1 || mode == ts::Mode::evaluation));
      step();
      CHECK((read(step, names[i]) == values) == (mode == ts::Mode::evaluation));
    }
  }
}

TEST_CASE("one error lists every missing op, and users can add them") {
  const auto without_bessel = [](ts::aten::Call& call) { return call.tensor() * 0; };
  ts::pytorch::Options options{.ops = {}};
  options.ops.add("aten.add", [](ts::aten::Call& call) { return call.tensor() + call.tensor("other"); });
  CHECK_REFUSED(exported("unknown", options), "unknown.pt2: the model needs 2 ops",
                "tests.shift.default, 2 uses, first at", "make_archives.py:", "shift(shift(x, 1.0), 2.0)",
                "aten.special_bessel_j0.default, 1 use");

  options.ops.add("aten.special_bessel_j0", without_bessel);
  options.ops.add("tests.shift", [](ts::aten::Call& call) { return call.tensor("x") + call.number("by"); });
  ts::Graph g;
  const Value x = ts::full(g, {DType::f32, {1, 3}}, 4);
  const std::string y = output(exported("unknown", options)(x));
  ts::Program step = ts::compile(g, {.device = Device::host});
  step();
  CHECK(read(step, y) == Floats{7, 7, 7});

  options.ops.add("tests.shift", [](ts::aten::Call& call) { return call.tensor("x"); });
  CHECK_REFUSED(exported("unknown", options)(x), "tests.shift.default at /make_archives.py:", "'by'", "shift(shift(");
}

}  // namespace pytorch_test::models

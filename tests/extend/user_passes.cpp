#include <filesystem>
#include <fstream>

#include "io/scratch.hpp"
#include "support/device_buffer.hpp"
#include "support/setting.hpp"

namespace user_pass_tests {

using namespace testing;
using On = ts::Pass::On;
using Replacement = std::optional<ts::Values>;

struct Model {
  ts::Graph g;
  ts::Input<float, Shape<4, 4>> x = g.input<float, Shape<4, 4>>("x");
  ts::Tensor<float, Shape<>> loss = sum(sin(matmul(matmul(x, x), x)));
  ts::Output<float, Shape<>> y = g.output(loss);
  ts::Output<float, Shape<4, 4>> dx = g.output(gradient(loss, x));

  [[nodiscard]] ts::Program run(ts::Options options) const {
    if (options.device == Device::automatic) options.device = Device::host;
    ts::Program step = ts::compile(g, options);
    step(x = Floats(16, 0.1F));
    return step;
  }
};

ts::Graph unchanged(const ts::Graph& graph) {
  return ts::transform(graph, [](const ts::NodeView& node, const ts::Call& call) { return node.repeat(call); });
}

TEST_ON_DEVICES("passes see each graph in turn, with times if they ask") {
  std::vector<std::string> seen;
  ts::Options options{.device = device};
  for (const On on : {On::backward, On::joint, On::forward, On::source}) {
    const auto look = [&](const ts::Graph& graph) {
      int products = 0;
      for (const ts::NodeView& node : ts::nodes(graph))
        products += node.op.as<ts::op::MatMul>() != nullptr && *node.microseconds > 0 ? 1 : 0;
      seen.push_back(std::to_string(products));
      return unchanged(graph);
    };
    options.passes.push_back({.name = std::to_string(static_cast<int>(on)), .on = on, .run = look, .measures = true});
  }
  const Model model;
  const ts::Program step = model.run(options);
  CHECK(seen == std::vector<std::string>{"2", "6", "2", "4"});
  CHECK(step.report().passes == std::vector<std::string>{"0", "1", "2", "3"});
  CHECK(step.read(model.dx) == model.run({.device = device}).read(model.dx));
}

TEST_CASE("a pass before autodiff changes the gradient too") {
  const auto straighten = [](const ts::Graph& graph) {
    return ts::transform(graph, [](const ts::NodeView& node, const ts::Call& call) -> Replacement {
      return node.op.name() == "sin" ? Replacement({call.inputs[0] * 100}) : std::nullopt;
    });
  };
  const Model model;
  const ts::Program step = model.run({.passes = {{"straighten", On::source, straighten}}});
  CHECK(step.read(model.y) == doctest::Approx(25.6));
  CHECK(step.read(model.dx)[0] == doctest::Approx(48));
}

TEST_CASE("the boundary check reports every violation at once") {
  const auto narrow = [](const ts::Graph& graph) {
    return ts::transform(graph, [](const ts::NodeView& node, const ts::Call& call) -> Replacement {
      if (node.op.as<ts::op::Save>() == nullptr) return std::nullopt;
      ts::save_for_backward(node.key, cast(call.inputs[0], DType::bf16));
      return ts::Values{};
    });
  };
  const auto widen = [](const ts::Graph& graph) {
    return ts::transform(graph, [](const ts::NodeView& node, const ts::Call& call) -> Replacement {
      if (node.op.as<ts::op::Restore>() == nullptr) return std::nullopt;
      return ts::Values{
          cast(ts::restore_from_forward(call.graph, node.key, {DType::bf16, call.results[0].shape}), DType::f32)};
    });
  };
  const auto scramble = [](const ts::Graph& graph) {
    Value held;
    ts::Graph result = ts::transform(graph, [&](const ts::NodeView& node, const ts::Call& call) -> Replacement {
      if (node.op.as<ts::op::Save>() == nullptr || node.key != "x") return std::nullopt;
      held = call.inputs[0];
      return ts::Values{};
    });
    ts::save_for_backward("x", reshape(held, {16}));
    ts::save_for_backward("extra", held);
    return result;
  };
  const Model model;
  const ts::Program step =
      model.run({.passes = {{"narrow", On::forward, narrow}, {"widen", On::backward, widen, {"narrow"}}}});
  CHECK(step.report().saved[0].type.dtype == DType::bf16);
  CHECK(step.read(model.dx)[0] == doctest::Approx(0.48).epsilon(0.02));
  CHECK_REFUSED(model.run({.passes = {{"narrow", On::forward, narrow}, {"scramble", On::forward, scramble}}}),
                "'scramble'", "count: 4 values are given for 3", "order: ", "shape: 'x' is bf16[16], not f32[4, 4]",
                "element type: 'x'", "'extra' is not taken");
}

TEST_CASE("a broken contract or an invalid result is an error naming the pass") {
  const Model model;
  const ts::Pass a{"a", On::joint, unchanged};
  CHECK_REFUSED(model.run({.passes = {a, {"b", On::source, unchanged, {"a", "c"}, {"a"}}, a}}),
                "'b' needs 'a', which does not run before", "'b' needs 'c', which is not given", "'b' excludes 'a'",
                "'a' is given twice");
  const auto refused = [&](const std::function<ts::Graph(const ts::Graph&)>& run) {
    return model.run({.passes = {{"bad", On::joint, run}}});
  };
  CHECK_REFUSED(refused([](const ts::Graph&) { return ts::Graph(); }), "the pass 'bad'", "lacks input 'x'", "output");
  CHECK_REFUSED(refused([](const ts::Graph&) -> ts::Graph { throw std::logic_error("oops"); }), "the pass 'bad'",
                "oops");
  const auto stale = [](const ts::NodeView& node, const ts::Call&) { return node.results; };
  CHECK_REFUSED(refused([&](const ts::Graph& graph) { return ts::transform(graph, stale); }), "the pass 'bad'",
                "this graph needs");
}

TEST_ON_DEVICES("presets supply what the options leave unset") {
  const Model model;
  const auto run = [&](const std::string& preset) { return model.run({.preset = preset, .device = device}); };
  CHECK(run("serial").report().captured_parts == 0);
  CHECK(run("graph").report().streams == 1);
  CHECK(run("").report().preset == "tsched");
  CHECK(run("serial").read(model.dx) == run("tsched").read(model.dx));
  CHECK(model.run({.preset = "serial", .capture = true, .device = device}).report().captured_parts == 1);
  CHECK_REFUSED(run("fast"), "'fast'", "graph, ", "serial, tsched");

  const std::string name = device == Device::host ? "mine" : "mine too";
  ts::add_preset(name, {.passes = {{"same", On::source, unchanged}}});
  CHECK_REFUSED(ts::add_preset("graph", {}), "already");
  CHECK_REFUSED(ts::set_default_preset("fast"), "'fast'");
  ts::set_default_preset(name);
  CHECK(run("").report().passes.size() == 1);
  {
    const Setting preset("TSCHED_PRESET", "serial");
    CHECK(run("").report().preset == "serial");
    CHECK(run("graph").report().preset == "graph");
  }
  ts::set_default_preset("tsched");
}

TEST_CASE("the environment sets streams, logging and dumps") {
  const Model model;
  REQUIRE(model.run({}).report().streams > 1);
  const auto with = [&](const char* name, const std::string& value) {
    const Setting setting(name, value);
    return model.run({});
  };
  CHECK(with("TSCHED_STREAMS", "1").report().streams == 1);
  CHECK_REFUSED(with("TSCHED_STREAMS", "2x"), "TSCHED_STREAMS", "'2x'");
  CHECK_REFUSED(with("TSCHED_PRESET", "fast"), "TSCHED_PRESET");
  CHECK_REFUSED(with("TSCHED_LOG", "passes,loud"), "'loud'", "tuning");
  CHECK_REFUSED(with("TSCHED_DUMP", "/dev/null/kernels"), "TSCHED_DUMP");

  const io_test::Scratch scratch;
  static_cast<void>(with("TSCHED_DUMP", scratch.path("kernels")));
  int kernels = 0;
  for (const auto& entry : std::filesystem::directory_iterator(scratch.path("kernels"))) {
    std::string title;
    std::getline(std::ifstream(entry.path()), title);
    kernels += title.find("user_passes.cpp") != std::string::npos ? 1 : 0;
  }
  CHECK(kernels > 0);
}

}  // namespace user_pass_tests

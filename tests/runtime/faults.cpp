// A run that raises a fault, or whose gradients overflow, leaves no trace.

#include "io/scratch.hpp"
#include "support/testing.hpp"

namespace fault_tests {

using namespace testing;
using Labels = std::vector<std::int32_t>;

struct Classifier {
  explicit Classifier(Device device) {
    minimize(loss, ts::AdamW{.rate = 0.1}, {.accumulate = 2});
    step = ts::compile(g, {.deterministic = true, .device = device});
  }

  void run(std::int32_t label) { (*step)(x = Floats{1, 2, 4, 8}, labels = Labels{0, label}); }

  [[nodiscard]] std::string saved() const {
    const io_test::Scratch scratch;
    step->state().save(scratch.path("now"));
    return io_test::contents_of(scratch.path("now"));
  }

  ts::Graph g;
  ts::Input<float, Shape<2, 2>> x = g.input<float, Shape<2, 2>>("x");
  ts::Input<std::int32_t, Shape<2>> labels = g.input<std::int32_t, Shape<2>>("labels");
  ts::Tensor<float, Shape<>> loss =
      cross_entropy(ts::nn::linear<2>("fc", dropout(ts::nn::batch_norm("bn", x), 0.1)), labels);
  std::optional<ts::Program> step;
};

TEST_ON_DEVICES("a bad label changes no state, and waiting, saving and calling report it") {
  Classifier clean(device);
  Classifier spoilt(device);
  const auto both_run = [&] {
    clean.run(1);
    spoilt.run(1);
    CHECK((clean.saved() == spoilt.saved()));
  };
  spoilt.run(7);
  CHECK_REFUSED(spoilt.step->wait(), "a label is outside the 2 classes");
  both_run();
  spoilt.run(-1);
  CHECK_REFUSED(spoilt.saved(), "a label is outside");
  both_run();
  spoilt.run(2);
  ts::detail::store_of(spoilt.step->state()).queue->wait();
  CHECK_REFUSED(spoilt.run(1), "a label is outside");
  both_run();
}

/// Its check is not in the graph until it is decomposed.
struct Checked {
  static constexpr std::string_view name = "checked";
  static ts::Values gradient(const ts::Backward& b) { return b.grads; }
  static ts::Values decompose(const ts::Call& call) {
    fail_if(call.inputs[0] > 100, "too large");
    return call.inputs;
  }
};

TEST_ON_DEVICES("a check of a gradient, in a loop or in a decomposition stops the updates too") {
  ts::Graph g;
  const auto x = g.input<float, Shape<>>("x");
  const auto w = g.parameter<float, Shape<>>("w", {1.0});
  const auto runs = g.variable<std::int32_t, Shape<>>("runs");
  const auto loss = ts::apply(Checked{}, w * x);
  fail_if(gradient(loss, w) < 0, "negative");
  g.output(ts::scan(x, ts::Steps<2>{}, [](auto h) {
    fail_if(equal(h, 6), "six");
    return h + 1;
  }));
  assign(runs, runs + 1);
  minimize(loss, ts::Sgd{.rate = 1});
  ts::Program step = ts::compile(g, {.device = device});
  for (const auto& [value, message] :
       {std::pair{-1.0F, "negative"}, {5.0F, "six"}, {6.0F, "six"}, {101.0F, "too large"}}) {
    step(x = Floats{value});
    CHECK_REFUSED(step.wait(), message);
  }
  step(x = Floats{3});
  CHECK(step.read(w) == -2);
  CHECK(step.read(runs) == 1);
}

TEST_ON_DEVICES("a fault in forward stops both halves of a split step") {
  ts::Graph g;
  const auto ids = g.input<std::int32_t, Shape<1>>("ids");
  const auto dy = g.input<float, Shape<1, 1>>("dy");
  const auto table = g.parameter<float, Shape<2, 1>>("table");
  const auto runs = g.variable<std::int32_t, Shape<>>("runs");
  assign(runs, runs + 1);
  minimize(outside_loss(embedding(table, ids), dy), ts::Sgd{.rate = 1, .weight_decay = 0.5});
  ts::SplitProgram step = ts::compile_split(g, {.device = device});
  step.backward(step.forward(ids = Labels{1}).saved, dy = Floats{1});
  const ts::Saved saved = step.forward(ids = Labels{2}).saved;
  CHECK_REFUSED(step.wait(), "embedding");
  step.backward(saved, dy = Floats{1});
  CHECK(step.read(table) == Floats{0, -1});
  CHECK(step.read(runs) == 1);
}

TEST_ON_DEVICES("a step that loss scaling skips leaves the running statistics as they were") {
  using Four = Shape<4, 1>;
  const auto halves = [](float last) { return std::vector{ts::fp16(1), ts::fp16(2), ts::fp16(3), ts::fp16(last)}; };
  const auto check_one_batch = [](const ts::State& state) {
    CHECK(state.get("bn.running_mean").values<float>()[0] == doctest::Approx(0.25));
    CHECK(state.get("bn.running_var").values<float>()[0] == doctest::Approx(1.066667));
    CHECK(state.get("bn.num_batches_tracked").values<std::int64_t>()[0] == 1);
  };
  for (const int accumulate : {1, 2}) {
    CAPTURE(accumulate);
    ts::Graph g;
    const auto x = g.input<ts::fp16, Four>("x");
    const auto y = ts::cast<float>(ts::nn::batch_norm("bn", x));
    minimize(mean(y * y), ts::Sgd{}, {.accumulate = accumulate, .loss_scaling = ts::LossScaling{.initial = 8}});
    ts::Program step = ts::compile(g, {.device = device, .offload = {.optimizer = accumulate == 2}});
    for (int run = 0; run < accumulate; ++run) step(x = halves(70000));
    step(x = halves(4));
    check_one_batch(step.state());
    CHECK(step.state().get("optimizer.loss_scale").values<float>()[0] == 4);
  }

  ts::Graph g;
  const auto x = g.input<ts::fp16, Four>("x");
  minimize(outside_loss(ts::nn::batch_norm("bn", x), g.input<ts::fp16, Four>("dy")), ts::Sgd{},
           {.loss_scaling = ts::LossScaling{}});
  ts::SplitProgram step = ts::compile_split(g, {.device = device});
  step.forward(x = halves(70000));
  step.forward(x = halves(4));
  check_one_batch(step.state());
}

}  // namespace fault_tests

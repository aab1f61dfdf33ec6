#include "support/testing.hpp"

namespace profile {

using namespace testing;

struct Step {
  ts::Graph graph;
  ts::Input<float, Shape<4, 8>> x = graph.input<float, Shape<4, 8>>("x");
  std::string loss;
  Floats data = Floats(32, 0.5F);

  Step() {
    const Value hidden = dropout(ts::nn::linear("first", Value(x), 8), 0.25);
    const Value error = mean(abs(ts::nn::linear("second", ts::nn::batch_norm("norm", hidden), 8) - 1), {});
    loss = output(error);
    ts::minimize(error, ts::AdamW{.rate = 0.1});
  }
};

TEST_ON_DEVICES("a profile gives each step its time, in every view") {
  const Step model;
  ts::Program step = ts::compile(model.graph, {.device = device});
  CHECK_REFUSED(step.profile(), "no run to profile");
  step(model.x = model.data);
  CHECK(!step.report().steps[0].measured_microseconds);
  CHECK(to_string(step.report()).find("profile ") == std::string::npos);

  const ts::Report& report = step.profile();
  for (const ts::Report::Step& each : report.steps) CHECK(each.measured_microseconds.value_or(0) > 0);
  check_says(to_string(step.report()), {"measured one step at a time"});
  check_says(to_trace(report), {"measured, one step at a time"});
  CHECK(to_html(report).find(R"("measured":null)") == std::string::npos);
}

TEST_ON_DEVICES("a profile changes no state, no output and no later run") {
  const auto history = [&](bool profiles) {
    const Step model;
    ts::Program step = ts::compile(model.graph, {.deterministic = true, .device = device});
    Floats losses;
    for (int i = 0; i < 3; ++i) {
      step(model.x = model.data);
      if (profiles) step.profile();
      losses.push_back(read(step, model.loss)[0]);
    }
    return std::pair(losses, step.state().weights());
  };
  CHECK(history(true) == history(false));
}

TEST_ON_DEVICES("a fault that only the profile's runs would raise is not reported") {
  ts::Graph g;
  const auto count = g.variable<std::int32_t, Shape<>>("count");
  ts::fail_if(count > 1, "too many runs");
  assign(count, count + 1);
  ts::Program step = ts::compile(g, {.device = device});
  step();
  step.profile();
  step();
  CHECK(step.read(count) == 2);
}

}  // namespace profile

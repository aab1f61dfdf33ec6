// tsched-lstm: one training step of an LSTM written with `scan`. lstm_peer.py times PyTorch's, and checks this one.

#include <algorithm>
#include <iostream>
#include <random>
#include <tsched/tsched.hpp>

#include "command_line.hpp"
#include "time_step.hpp"

namespace {

namespace ts = tsched;
namespace bench = tsched::bench;

constexpr std::string_view usage =
    "usage: tsched-lstm [--steps 256] [--batch 64] [--width 512] [--dtype bf16|f32] [--loop unrolled|rolled]\n"
    "                   [--load FILE --save FILE]";

constexpr ts::Symbol<"steps"> steps;
constexpr ts::Symbol<"batch"> batch;

/// As torch.nn.LSTM, with its names. The inputs' product does not recur, so it is taken for all steps at once.
template <int Width, ts::Real T>
auto lstm(const ts::Tensor<T, ts::Shape<steps, batch, Width>>& xs, bool unroll) {
  ts::Graph& g = xs.graph();
  const ts::VariableOptions first{ts::nn::uniform(-1 / std::sqrt(Width), 1 / std::sqrt(Width))};
  const auto weight = [&](const char* name) {
    return ts::cast<T>(g.parameter<float, ts::Shape<4 * Width, Width>>(name, first));
  };
  const auto bias = [&](const char* name) { return g.parameter<float, ts::Shape<4 * Width>>(name, first); };

  const auto inflows = linear(xs, weight("weight_ih_l0"), ts::cast<T>(bias("bias_ih_l0") + bias("bias_hh_l0")));
  const auto cell = [&](const auto& state, const auto& inflow) {
    const auto& [h, c] = state;
    const auto gates = ts::cast<float>(inflow + linear(h, weight("weight_hh_l0")));
    const auto next_c = sigmoid(ts::slice<1, Width, 2 * Width>(gates)) * c +
                        sigmoid(ts::slice<1, 0, Width>(gates)) * tanh(ts::slice<1, 2 * Width, 3 * Width>(gates));
    const auto next_h = ts::cast<T>(sigmoid(ts::slice<1, 3 * Width, 4 * Width>(gates)) * tanh(next_c));
    return std::pair{std::tuple{next_h, next_c}, next_h};
  };
  using Hidden = ts::Shape<batch, Width>;
  return ts::scan(std::tuple{ts::zeros<T, Hidden>(g), ts::zeros<float, Hidden>(g)}, inflows, cell, {.unroll = unroll})
      .second;
}

template <int Width, ts::Real T>
void run(const bench::CommandLine& line) {
  const std::int64_t length = line.number<std::int64_t>("--steps", 1).value_or(256);
  const std::int64_t rows = line.number<std::int64_t>("--batch", 1).value_or(64);
  const ts::Options options{.sizes = {steps = length, batch = rows}};
  ts::Graph g;
  const auto xs = g.input<T, ts::Shape<steps, batch, Width>>("xs");
  const auto outputs = ts::cast<float>(lstm<Width>(xs, line.choice("--loop", {"unrolled", "rolled"}) == "unrolled"));
  const auto loss = g.output(mean(outputs * outputs));

  if (const std::optional<std::string> source = line.text("--load")) {
    const auto all = g.output(outputs);
    std::map<std::string, ts::Output<float, ts::Shape<4 * Width, Width>>> weights;
    std::map<std::string, ts::Output<float, ts::Shape<4 * Width>>> biases;
    for (const std::string side : {"ih_l0", "hh_l0"}) {
      weights.emplace("grad.weight_" + side,
                      g.output(gradient(loss, g.parameter<float, ts::Shape<4 * Width, Width>>("weight_" + side))));
      biases.emplace("grad.bias_" + side,
                     g.output(gradient(loss, g.parameter<float, ts::Shape<4 * Width>>("bias_" + side))));
    }
    ts::Program step = ts::compile(g, options);
    ts::Arrays given = ts::read_safetensors(*source);
    const ts::Array data = given.at("input.x").cast(ts::dtype_of<T>);
    given.erase("input.x");
    step.state().load(given);
    step(xs = data);
    ts::Arrays found{{"output", {step.read(all), {length, rows, Width}}}, {"loss", {std::vector{step.read(loss)}, {}}}};
    for (const auto& [name, grad] : weights) found[name] = {step.read(grad), {4 * Width, Width}};
    for (const auto& [name, grad] : biases) found[name] = {step.read(grad), {4 * Width}};
    return ts::write_safetensors(line.text("--save").value_or(""), found);
  }

  ts::minimize(loss, ts::Sgd{.rate = 1e-3, .momentum = 0.9});
  ts::Program step = ts::compile(g, options);
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  std::vector<T> data(length * rows * Width);
  std::ranges::generate(data, [&] { return T(normal(random)); });
  step(xs = data);
  const double milliseconds = bench::time_step(step);
  for (const ts::Report::Step& kernel : step.report().steps) {
    std::cout << std::string(2 * kernel.depth, ' ') << kernel.microseconds << " us  " << kernel.description << " ["
              << kernel.method << "]\n";
  }
  std::cout << step.report() << "lstm: " << milliseconds << " ms a step\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const bench::CommandLine line(argc, argv, usage,
                                {"--steps", "--batch", "--width", "--dtype", "--loop", "--load", "--save"});
  if (line.wants_help()) {
    std::cout << usage << '\n';
    return 0;
  }
  // The width is in the types, so only those named here can be had.
  static_cast<void>(line.choice("--width", {"512"}));
  line.choice("--dtype", {"bf16", "f32"}) == "bf16" ? run<512, ts::bf16>(line) : run<512, float>(line);
} catch (const std::exception& error) {
  std::cerr << "tsched-lstm: " << error.what() << '\n';
  return 1;
}

// Passes of a user's own: one reads measured times, and a pair keeps saved activations in bf16.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <tsched/tsched.hpp>
#include <vector>

namespace ts = tsched;
using On = ts::Pass::On;
using Replacement = std::optional<ts::Values>;

ts::Graph name_costliest(const ts::Graph& joint) {
  const ts::NodeView worst = std::ranges::max(ts::nodes(joint), {}, &ts::NodeView::microseconds);
  std::cout << "the costliest node is " << worst.op.name() << " of line " << worst.site.line() << ", at "
            << *worst.microseconds << " us\n";
  return ts::transform(joint, [](const ts::NodeView&, const ts::Call&) -> Replacement { return std::nullopt; });
}

ts::Graph narrow_saved(const ts::Graph& forward) {
  return ts::transform(forward, [](const ts::NodeView& node, const ts::Call& call) -> Replacement {
    if (node.op.as<ts::op::Save>() == nullptr || call.inputs[0].dtype() != ts::DType::f32) return std::nullopt;
    ts::save_for_backward(node.key, cast(call.inputs[0], ts::DType::bf16));
    return ts::Values{};
  });
}

ts::Graph widen_restored(const ts::Graph& backward) {
  return ts::transform(backward, [](const ts::NodeView& node, const ts::Call& call) -> Replacement {
    if (node.op.as<ts::op::Restore>() == nullptr || call.results[0].dtype != ts::DType::f32) return std::nullopt;
    return ts::Values{
        cast(ts::restore_from_forward(call.graph, node.key, {ts::DType::bf16, call.results[0].shape}), ts::DType::f32)};
  });
}

int main() try {
  ts::add_preset(
      "thrifty",
      {.passes = {{.name = "name costliest", .on = On::joint, .run = name_costliest, .measures = true},
                  {.name = "narrow saved", .on = On::forward, .run = narrow_saved},
                  {.name = "widen restored", .on = On::backward, .run = widen_restored, .needs = {"narrow saved"}}}});

  using Batch = ts::Shape<2048, 64>;
  ts::Graph g;
  const auto x = g.input<float, Batch>("x");
  ts::Tensor<float, Batch> h = x;
  for (int i = 0; i < 12; ++i) h = h + sin(ts::nn::linear<64>("layer" + std::to_string(i), h));
  const auto slopes = g.output(gradient(sum(h), x));

  std::vector<float> data(2048 * 64);
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = std::cos(static_cast<float>(i));
  auto plain = ts::compile(g, {.preset = "tsched"});
  auto thrifty = ts::compile(g, {.preset = "thrifty"});
  const std::vector<float> exact = plain(x = data).read(slopes);
  const std::vector<float> close = thrifty(x = data).read(slopes);

  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    error += std::pow(close[i] - exact[i], 2);
    norm += std::pow(exact[i], 2);
  }
  const double ratio =
      static_cast<double>(thrifty.report().arena_bytes) / static_cast<double>(plain.report().arena_bytes);
  std::cout << thrifty.report() << "the arena is " << ratio << " of its plain size, and the gradient is off by "
            << std::sqrt(error / norm) << '\n';
  if (!(ratio < 0.9 && std::sqrt(error / norm) < 0.02)) throw std::runtime_error("the passes did not do their job");
} catch (const std::exception& error) {
  std::cerr << "custom-pass: " << error.what() << '\n';
  return 1;
}

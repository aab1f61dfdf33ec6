#pragma once

#include <cmath>

#include "support/testing.hpp"
#include "tsched/nn/selection.hpp"

namespace testing {

/// A bf16 transformer block, whose outputs are its result and all its gradients.
struct TransformerBlock {
  ts::Graph graph;
  std::vector<std::string> outputs;

  TransformerBlock(std::int64_t length, int heads, int size, bool recomputes = false) {
    const int width = heads * size;
    using ts::nn::linear;
    const auto norm = [&](const std::string& name, Value x) {
      return layer_norm(x, parameter(graph, name + ".weight", {width}, 1), parameter(graph, name + ".bias", {width}));
    };
    const auto mlp = [&](Value x) {
      return x + linear("down", gelu_tanh(linear("up", norm("norm2", x), 2 * width)), width);
    };
    const Value x = parameter(graph, "x", {2, length, width}, ts::nn::uniform(-1, 1), DType::bf16);
    const Value qkv = reshape(linear("qkv", norm("norm1", x), 3 * width), {2, length, 3, heads, size});
    const auto part = [&](int i) { return reshape(slice(qkv, 2, i, i + 1), {2, length, heads, size}); };
    const Value mixed =
        x + linear("out", reshape(attention(part(0), part(1), part(2), {.causal = true}), x.shape()), width);
    const Value y = linear("head", norm("norm3", recomputes ? ts::checkpoint(mlp, mixed) : mlp(mixed)), width);
    const Value loss = sum(sin(cast(y, DType::f32)), {});
    outputs.push_back(output(y));
    for (const Value& each : ts::detail::parameters_of(loss)) outputs.push_back(output(gradient(loss, each)));
  }

  [[nodiscard]] std::vector<Floats> run(ts::Program& program) const {
    program();
    std::vector<Floats> results;
    for (const std::string& name : outputs) results.push_back(read(program, name));
    return results;
  }
};

/// The largest error of any tensor, relative to its norm. NaN if there is one.
inline double largest_error(const std::vector<Floats>& got, const std::vector<Floats>& wanted) {
  double largest = 0;
  for (std::size_t k = 0; k < wanted.size(); ++k) {
    double errors = 0;
    double squares = 0;
    for (std::size_t i = 0; i < wanted[k].size(); ++i) {
      errors += std::pow(got[k][i] - wanted[k][i], 2);
      squares += std::pow(wanted[k][i], 2);
    }
    if (std::isnan(errors)) return errors;
    largest = std::max(largest, std::sqrt(errors / squares));
  }
  return largest;
}

}  // namespace testing

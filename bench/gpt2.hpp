#pragma once

// GPT-2 small, with a vocabulary padded to a multiple of 64 and no dropout.

#include <string>
#include <tsched/model.hpp>

namespace models {

template <int Width, int Depth>
struct Gpt {
  static constexpr int vocabulary = 50304;
  static constexpr int length = 1024;
  static constexpr int width = Width;
  static constexpr int heads = Width / 64;
  static constexpr int depth = Depth;

  template <tsched::TypedTensor X>
  static X block(const std::string& name, X x) {
    namespace nn = tsched::nn;
    const auto qkv = nn::linear<3 * width>(name + ".qkv", nn::layer_norm(name + ".norm1", x));
    x = x + nn::linear<width>(name + ".out", nn::self_attention<heads>(qkv, {.causal = true}));
    const auto hidden = gelu_tanh(nn::linear<4 * width>(name + ".up", nn::layer_norm(name + ".norm2", x)));
    return x + nn::linear<width>(name + ".down", hidden);
  }

  template <tsched::Real T, tsched::TypedTensor Tokens>
  static auto logits(const Tokens& tokens) {
    namespace nn = tsched::nn;
    tsched::Graph& g = tokens.graph();
    const auto positions = g.parameter<float, tsched::Shape<length, width>>("positions", {nn::normal(0, 0.01)});
    auto x = nn::embedding<vocabulary, width, T>("tokens", tokens, {nn::normal(0, 0.02)}) + tsched::cast<T>(positions);
    for (int i = 0; i < depth; ++i) x = block("blocks." + std::to_string(i), x);
    return nn::linear<vocabulary, nn::LinearOptions{.bias = false}>("tokens", nn::layer_norm("norm", x));
  }
};

using Gpt2 = Gpt<768, 12>;
/// 1.5 billion parameters.
using Gpt2Xl = Gpt<1600, 48>;

}  // namespace models

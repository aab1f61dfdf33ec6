#pragma once

// A language model of the Llama family, under the names that transformers gives its weights.

#include <string>
#include <tsched/model.hpp>

struct Llama {
  using Value = tsched::Value;

  int vocabulary = 0;
  int width = 0;
  int hidden = 0;
  int depth = 0;
  int heads = 0;
  int key_heads = 0;
  double rope_base = 0;
  tsched::DType dtype = tsched::DType::bf16;
  /// How many tokens' keys and values are kept from run to run, if any.
  int cache_length = 0;
  /// If not 0, the projections to q and v get adapters of this rank.
  int lora_rank = 0;

  /// [1, length] tokens to [1, length, width] features. `start` is the first token's position.
  [[nodiscard]] Value features(Value tokens, Value start) const {
    const Value angles = rope_angles(tokens.shape()[1], start);
    Value x = tsched::nn::embedding("model.embed_tokens", tokens, vocabulary, width, dtype,
                                    {tsched::nn::uniform(-0.03, 0.03)});
    for (int i = 0; i < depth; ++i) {
      const std::string name = "model.layers." + std::to_string(i);
      x = x + attend(name + ".self_attn", norm(name + ".input_layernorm", x), angles, start);
      const Value y = norm(name + ".post_attention_layernorm", x);
      const Value gated = silu(project(name + ".mlp.gate_proj", y, hidden)) * project(name + ".mlp.up_proj", y, hidden);
      x = x + project(name + ".mlp.down_proj", gated, width);
    }
    return x;
  }

  [[nodiscard]] Value logits(Value x) const { return project("model.embed_tokens", norm("model.norm", x), vocabulary); }

 private:
  [[nodiscard]] int head_size() const { return width / heads; }

  static Value norm(const std::string& name, Value x) { return tsched::nn::rms_norm(name, x, {.epsilon = 1e-5}); }

  static Value project(const std::string& name, Value x, int outputs) {
    return tsched::nn::linear(name, x, outputs, {.bias = false});
  }

  /// The adapter's second matrix starts at zero, so training starts from the published model.
  [[nodiscard]] Value adapted(const std::string& name, Value x, int outputs) const {
    const Value y = project(name, x, outputs);
    if (lora_rank == 0) return y;
    const Value up = x.graph().parameter(name + ".lora_B.weight", {tsched::DType::f32, {outputs, lora_rank}});
    return y + linear(project(name + ".lora_A", x, lora_rank), cast(up, dtype));
  }

  [[nodiscard]] Value rope_angles(tsched::Extent length, Value start) const {
    constexpr tsched::DType f32 = tsched::DType::f32;
    const Value places = iota(start.graph(), {f32, {length, 1, 1}}, 0) + cast(start, f32);
    return places / pow(rope_base, iota(start.graph(), {f32, {head_size() / 2}}, 0) * (2.0 / head_size()));
  }

  /// Turns each element of a head's first half together with its partner in the second.
  [[nodiscard]] Value rotate(Value x, Value angles) const {
    const Value a = cast(slice(x, 3, 0, head_size() / 2), angles.dtype());
    const Value b = cast(slice(x, 3, head_size() / 2, head_size()), angles.dtype());
    return cast(tsched::concat({a * cos(angles) - b * sin(angles), b * cos(angles) + a * sin(angles)}, 3), dtype);
  }

  /// Writes the new keys or values into their cache, in place, and gives all of it.
  [[nodiscard]] Value remember(const std::string& name, Value x, Value start) const {
    const Value cache =
        x.graph().variable(name, {dtype, {1, cache_length, key_heads, head_size()}}, {.persistent = false});
    const Value written = dynamic_update_slice(cache, 1, start, x);
    assign(cache, written);
    return written;
  }

  [[nodiscard]] Value attend(const std::string& name, Value x, Value angles, Value start) const {
    const auto split = [&](Value y, int count) { return reshape(y, {1, x.shape()[1], count, head_size()}); };
    const Value q = rotate(split(adapted(name + ".q_proj", x, width), heads), angles);
    const Value k = rotate(split(project(name + ".k_proj", x, key_heads * head_size()), key_heads), angles);
    const Value v = split(adapted(name + ".v_proj", x, key_heads * head_size()), key_heads);
    const Value mixed = cache_length == 0
                            ? attention(q, k, v, {.causal = true})
                            : attention(q, remember(name + ".keys", k, start), remember(name + ".values", v, start),
                                        {.causal = true, .offset = start});
    return project(name + ".o_proj", reshape(mixed, x.shape()), width);
  }
};

inline constexpr Llama smollm2_135m{
    .vocabulary = 49152, .width = 576, .hidden = 1536, .depth = 30, .heads = 9, .key_heads = 3, .rope_base = 1e5};

/// The shapes of Llama 3.2 1B.
inline constexpr Llama llama_1b{
    .vocabulary = 128256, .width = 2048, .hidden = 8192, .depth = 16, .heads = 32, .key_heads = 8, .rope_base = 5e5};

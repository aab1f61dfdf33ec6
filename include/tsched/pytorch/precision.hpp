#pragma once

// Which results of an f32 export are bf16 under the option. It follows autocast, except that activations stay in bf16
// where they meet a weight or pass a norm.

#include <algorithm>
#include <array>
#include <string_view>

namespace tsched::detail::pt2 {

/// What a tensor has been computed from.
struct Lineage {
  bool input = false;
  bool parameter = false;
  bool buffer = false;

  Lineage& operator|=(const Lineage& other) {
    input |= other.input;
    parameter |= other.parameter;
    buffer |= other.buffer;
    return *this;
  }

  /// Like a number, such a tensor takes the type of the activation beside it.
  [[nodiscard]] bool is_weight() const { return (parameter || buffer) && !input; }
};

/// What a node's operands are, taken together.
struct Operands {
  Lineage lineage{};
  /// One was f32 in the export, and is bf16 here.
  bool has_narrowed = false;
  /// One is f32, and no weight.
  bool has_wide = false;
};

/// "aten.add_.Tensor" to "add_".
[[nodiscard]] inline std::string_view bare_name(std::string_view op) {
  op.remove_prefix(op.find('.') + 1);
  return op.substr(0, op.find('.'));
}

[[nodiscard]] inline bool is_convolution(std::string_view name) {
  return name == "_convolution" || (name.starts_with("conv") && !name.starts_with("convert"));
}

[[nodiscard]] inline bool is_product(std::string_view name) {
  constexpr std::array<std::string_view, 14> products{
      "linear", "matmul", "mm",     "bmm",       "addmm",     "addbmm",   "baddbmm",
      "mv",     "addmv",  "einsum", "tensordot", "embedding", "bilinear", "scaled_dot_product_attention"};
  return std::ranges::count(products, name) > 0 || is_convolution(name);
}

[[nodiscard]] inline bool needs_range(std::string_view name) {
  constexpr std::array<std::string_view, 24> ops{"pow",
                                                 "square",
                                                 "sum",
                                                 "prod",
                                                 "cumsum",
                                                 "cumprod",
                                                 "exp",
                                                 "expm1",
                                                 "log",
                                                 "log1p",
                                                 "log2",
                                                 "log10",
                                                 "reciprocal",
                                                 "rsqrt",
                                                 "var",
                                                 "var_mean",
                                                 "std",
                                                 "std_mean",
                                                 "norm",
                                                 "softplus",
                                                 "logsumexp",
                                                 "kl_div",
                                                 "linalg_vector_norm",
                                                 "cosine_similarity"};
  const auto mentions = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return std::ranges::count(ops, name) > 0 || mentions("softmax") || mentions("_loss") || mentions("cross_entropy");
}

/// A product that no parameter leads to stays f32: it may be one of positions, which bf16 cannot tell apart.
[[nodiscard]] inline bool computes_in_bf16(std::string_view op, const Operands& operands) {
  const std::string_view name = bare_name(op);
  if (is_product(name)) return operands.has_narrowed || operands.lineage.parameter;
  return operands.has_narrowed && !operands.has_wide && !needs_range(name);
}

}  // namespace tsched::detail::pt2

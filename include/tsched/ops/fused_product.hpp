#pragma once

#include <cstdint>
#include <string_view>

#include "tsched/ops/activations.hpp"
#include "tsched/ops/matmul.hpp"

namespace tsched::detail {

/// A product of two matrices, with what a library can do to it before it is stored.
/// (a, b[, bias][, operand]) to (c[, extra]). The bias has an element for each column, and the operand is like c.
struct FusedProduct {
  static constexpr std::string_view name = "fused matmul";

  /// What follows the bias.
  enum class Step : std::uint8_t {
    none,
    add,            ///< adds the operand
    gelu,           ///< in the tanh form
    gelu_gradient,  ///< multiplies by GELU's slope at the operand
  };
  enum class Extra : std::uint8_t {
    none,
    gelu_input,
    column_sums,  ///< of c: the gradient of a bias before GELU
    row_sums,     ///< of a: the gradient of a bias, beside its weight's
  };

  bool bias = false;
  Step step = Step::none;
  Extra extra = Extra::none;

  bool operator==(const FusedProduct&) const = default;
  [[nodiscard]] bool has_operand() const { return step == Step::add || step == Step::gelu_gradient; }
  [[nodiscard]] std::size_t input_count() const { return 2 + (bias ? 1 : 0) + (has_operand() ? 1 : 0); }

  static double flops(const std::vector<TensorType>& inputs, const TensorType& result) {
    return op::MatMul::flops(inputs, result);
  }
  static bool accepts(const Layout& layout) { return layout.sizes.size() == 2 && op::MatMul::accepts(layout); }

  [[nodiscard]] Values decompose(const Call& call) const {
    const Value product = matmul(call.inputs[0], call.inputs[1]);
    const Value biased = bias ? product + call.inputs[2] : product;
    Values results{biased};
    if (step == Step::add) results[0] = biased + call.inputs.back();
    if (step == Step::gelu) results[0] = gelu_tanh(biased);
    if (step == Step::gelu_gradient) results[0] = zip(Chain<TanhGelu>{}, {biased, call.inputs.back()}, biased.dtype());
    if (extra == Extra::gelu_input) results.push_back(biased);
    if (extra == Extra::column_sums) results.push_back(reshape(sum_keeping(results[0], {0}), call.results[1].shape));
    if (extra == Extra::row_sums) results.push_back(reshape(sum_keeping(call.inputs[0], {1}), call.results[1].shape));
    return results;
  }
};

}  // namespace tsched::detail

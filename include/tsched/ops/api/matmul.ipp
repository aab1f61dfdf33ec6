#pragma once

#include <algorithm>

#include "tsched/ops/api/matmul.hpp"
#include "tsched/ops/matmul.hpp"

namespace tsched {
namespace op {

TSCHED_API Values MatMul::gradient(const Backward& b) {
  // A transposed operand's gradient is computed transposed too, so it comes out in the layout of what it updates.
  const auto product_for = [](Value operand, Value left, Value right) {
    using detail::flipped;
    const auto* transposed = detail::producer_of(operand).op.as<detail::Transpose>();
    const bool is_flipped = transposed != nullptr && transposed->axes == detail::last_two_swapped(operand.rank());
    return is_flipped ? flipped(matmul(flipped(right), flipped(left))) : matmul(left, right);
  };
  return {product_for(b.input(0), b.grad(), detail::flipped(b.input(1))),
          product_for(b.input(1), detail::flipped(b.input(0)), b.grad())};
}

TSCHED_API double MatMul::flops(const std::vector<TensorType>& inputs, const TensorType& result) {
  return 2.0 * static_cast<double>(result.elements()) * static_cast<double>(inputs[0].shape.back().value());
}

TSCHED_API bool MatMul::accepts(const detail::Layout& layout) { return detail::MatrixLayout::of(layout).has_value(); }

}  // namespace op

TSCHED_API Value matmul(Value a, Value b, Site site) {
  const Dims left = detail::require_real("matmul", a, site).shape();
  const Dims right = b.shape();
  const bool batched = right.size() > 2;
  if (left.empty() || right.size() < 2 || a.dtype() != b.dtype() || left.back() != right[right.size() - 2] ||
      (batched && !(left.size() == right.size() && std::equal(left.begin(), left.end() - 2, right.begin())))) {
    detail::reject("matmul", a, site, "cannot multiply ", a.type(), " by ", b.type());
  }
  Dims shape = left;
  shape.back() = right.back();
  const auto folded = [&](const Dims& dims) {
    return batched ? Dims{detail::leading_count(dims, 2), dims[dims.size() - 2], dims.back()}
                   : Dims{detail::leading_count(dims, 1), dims.back()};
  };
  const Values operands{reshape(a, folded(left), site), reshape(b, folded(right), site)};
  return reshape(detail::emit(op::MatMul{}, operands, {a.dtype(), folded(shape)}, site), shape, site);
}

TSCHED_API Value linear(Value x, Value weight, Value bias, Site site) {
  detail::require_real("linear", x, site);
  if (x.rank() < 1 || weight.rank() != 2 || weight.dtype() != x.dtype() || weight.shape()[1] != x.shape().back())
    detail::reject("linear", x, site, "the weight ", weight.type(), " is not [outputs, inputs] for ", x.type());
  if (bias && bias.type() != TensorType{x.dtype(), {weight.shape()[0]}})
    detail::reject("linear", x, site, "the bias ", bias.type(), " does not suit the weight ", weight.type());
  const Value y = matmul(x, detail::flipped(weight, site), site);
  return bias ? add(y, bias, site) : y;
}

}  // namespace tsched

#pragma once

#include <concepts>
#include <string_view>
#include <vector>

#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/api/layout.hpp"

namespace tsched {
namespace op {

/// [m, k] by [k, n], or a batch of such products. It accumulates in f32.
struct MatMul {
  static constexpr std::string_view name = "matmul";

  TSCHED_API static Values gradient(const Backward& b);

  TSCHED_API static double flops(const std::vector<TensorType>& inputs, const TensorType& result);

  TSCHED_API static bool accepts(const detail::Layout& layout);
};

}  // namespace op

/// [..., m, k] by [k, n], or by [..., k, n] with the same leading extents.
TSCHED_API Value matmul(Value a, Value b, Site site = Site::current());

template <Element T, StaticShape A, Element U, StaticShape B>
auto matmul(const Tensor<T, A>& a, const Tensor<U, B>& b, Site site = Site::current()) {
  static_assert(Real<T> && std::same_as<T, U>, "matmul: the operands must have the same real element type");
  static_assert(A::rank >= 1 && B::rank >= 2, "matmul: the second operand must be a matrix, or a batch of them");
  static_assert(detail::same_extent<detail::At<A, -1>, detail::At<B, -2>>,
                "matmul: the first operand's columns must equal the second's rows");
  static_assert(B::rank <= 2 || detail::same_shape<detail::WithoutAxes<A, -2, -1>, detail::WithoutAxes<B, -2, -1>>,
                "matmul: batches must have the same leading extents");
  return Tensor<T, detail::WithExtent<A, -1, detail::At<B, -1>>>(matmul(Value(a), Value(b), site));
}

/// x by the transposed weight, which is [outputs, inputs] as in PyTorch. The bias may be empty.
TSCHED_API Value linear(Value x, Value weight, Value bias = {}, Site site = Site::current());

template <Element T, StaticShape S, Element U, StaticShape W>
auto linear(const Tensor<T, S>& x, const Tensor<U, W>& weight, Site site = Site::current()) {
  static_assert(W::rank == 2 && detail::same_extent<detail::At<S, -1>, detail::At<W, 1>>,
                "linear: the weight must be [outputs, inputs], and the input's last extent must equal its inputs");
  return matmul(x, transpose(weight, site), site);
}

template <Element T, StaticShape S, Element U, StaticShape W, Element V, StaticShape B>
auto linear(const Tensor<T, S>& x, const Tensor<U, W>& weight, const Tensor<V, B>& bias, Site site = Site::current()) {
  static_assert(detail::same_shape<B, detail::Extents<detail::At<W, 0>>>,
                "linear: the bias must have one element per output");
  return add(linear(x, weight, site), bias, site);
}

}  // namespace tsched

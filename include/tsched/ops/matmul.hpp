#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tsched/ops/arithmetic.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched {

inline Value matmul(Value a, Value b, Site site = Site::current());

namespace detail {

/// A matrix, or a batch of them, as BLAS libraries describe it.
struct MatrixLayout {
  /// Whether columns are contiguous, and not rows.
  bool transposed = false;
  std::int64_t leading = 0;
  std::int64_t batch_stride = 0;

  [[nodiscard]] static std::optional<MatrixLayout> of(const Layout& layout) {
    const std::size_t row = layout.sizes.size() - 2;
    const std::int64_t batch_stride = row == 0 ? 0 : layout.strides[0];
    for (const bool transposed : {false, true}) {
      const std::size_t outer = transposed ? row + 1 : row;
      const std::size_t inner = transposed ? row : row + 1;
      const std::int64_t leading = layout.sizes[outer] == 1 ? layout.sizes[inner] : layout.strides[outer];
      if ((layout.sizes[inner] == 1 || layout.strides[inner] == 1) && leading >= layout.sizes[inner]) {
        return MatrixLayout{transposed, leading, batch_stride};
      }
    }
    return std::nullopt;
  }
};

[[nodiscard]] inline Axes last_two_swapped(int rank) { return rank == 2 ? Axes{1, 0} : Axes{0, 2, 1}; }
[[nodiscard]] inline Value flipped(Value x, Site site = {}) { return transpose(x, last_two_swapped(x.rank()), site); }

/// The product of the extents before the last `kept`.
[[nodiscard]] inline Extent leading_count(const Dims& shape, int kept) {
  return TensorType{.shape = Dims(shape.begin(), shape.end() - kept)}.count();
}

}  // namespace detail

namespace op {

/// [m, k] by [k, n], or a batch of such products. It accumulates in f32.
struct MatMul {
  static constexpr std::string_view name = "matmul";

  static Values gradient(const Backward& b) {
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

  static double flops(const std::vector<TensorType>& inputs, const TensorType& result) {
    return 2.0 * static_cast<double>(result.elements()) * static_cast<double>(inputs[0].shape.back().value());
  }

  static bool accepts(const detail::Layout& layout) { return detail::MatrixLayout::of(layout).has_value(); }
};

}  // namespace op

/// [..., m, k] by [k, n], or by [..., k, n] with the same leading extents.
inline Value matmul(Value a, Value b, Site site) {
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

/// x by the transposed weight, which is [outputs, inputs] as in PyTorch.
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

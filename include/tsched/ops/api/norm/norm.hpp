#pragma once

#include <string_view>

#include "tsched/graph/api.hpp"

namespace tsched {

struct NormOptions {
  double epsilon = 1e-5;
};

namespace op {

/// (x[, weight[, bias]]) to (y, inverse deviation[, mean]), over the last axis. It is layer norm if `centered`, and
/// otherwise RMS norm. The statistics are f32, and y is rounded once.
struct Norm {
  static constexpr std::string_view name = "norm";
  bool centered = true;
  double epsilon = 1e-5;

  bool operator==(const Norm&) const = default;

  [[nodiscard]] TSCHED_API Values decompose(const Call& call) const;

  /// The statistics have gradients of their own only in a second derivative.
  [[nodiscard]] TSCHED_API Values gradient(const Backward& b) const;

 private:
  TSCHED_API static Value row_mean(Value x);
};

}  // namespace op

/// Normalizes along the last axis. The weight and the bias may have another real type than x.
TSCHED_API Value layer_norm(Value x, Value weight, Value bias, const NormOptions& options = {},
                            Site site = Site::current());

/// Divides by the root of the mean square along the last axis.
TSCHED_API Value rms_norm(Value x, Value weight, const NormOptions& options = {}, Site site = Site::current());

template <Element T, StaticShape S, Element U, StaticShape W, Element V, StaticShape B>
Tensor<T, S> layer_norm(const Tensor<T, S>& x, const Tensor<U, W>& weight, const Tensor<V, B>& bias,
                        const NormOptions& options = {}, Site site = Site::current()) {
  static_assert(Real<T> && Real<U> && Real<V> && S::rank >= 1, "layer_norm: the tensors must be real, and no scalars");
  static_assert(detail::same_shape<W, detail::Extents<detail::At<S, -1>>> && detail::same_shape<W, B>,
                "layer_norm: the weight and the bias must be as long as the input's last axis");
  return Tensor<T, S>(layer_norm(Value(x), Value(weight), Value(bias), options, site));
}

template <Element T, StaticShape S, Element U, StaticShape W>
Tensor<T, S> rms_norm(const Tensor<T, S>& x, const Tensor<U, W>& weight, const NormOptions& options = {},
                      Site site = Site::current()) {
  static_assert(Real<T> && Real<U> && S::rank >= 1, "rms_norm: the tensors must be real, and no scalars");
  static_assert(detail::same_shape<W, detail::Extents<detail::At<S, -1>>>,
                "rms_norm: the weight must be as long as the input's last axis");
  return Tensor<T, S>(rms_norm(Value(x), Value(weight), options, site));
}

}  // namespace tsched

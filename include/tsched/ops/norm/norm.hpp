#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include "tsched/ops/math.hpp"
#include "tsched/ops/norm/moments.hpp"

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

  [[nodiscard]] Values decompose(const Call& call) const {
    using namespace detail;
    const Value x = widen(call.inputs[0]);
    // The second sweep also finds what rounding took from the first one's mean, so that equal elements give 0.
    const Value pivot = centered ? row_mean(x) : Value{};
    const Value moved = centered ? x - pivot : x;
    const Moments moments = centered ? moments_of_distances(moved, {x.rank() - 1}) : Moments{{}, row_mean(x * x)};
    const Value inverse = rsqrt(moments.variance + epsilon);
    Value y = (centered ? moved - moments.mean : x) * inverse;
    if (call.inputs.size() == 2) y = y * widen(call.inputs[1]);
    if (call.inputs.size() == 3) y = multiply_add(y, call.inputs[1], call.inputs[2]);
    Values results{cast(y, call.inputs[0].dtype()), inverse};
    if (centered) results.push_back(pivot + moments.mean);
    return results;
  }

  /// The statistics have gradients of their own only in a second derivative.
  [[nodiscard]] Values gradient(const Backward& b) const {
    using namespace detail;
    const Value x = widen(b.input());
    const Value inverse = b.result(1);
    const Value unit = (centered ? x - b.result(2) : x) * inverse;
    const Value grad = b.grad() ? widen(b.grad()) : full_like(x, 0);
    const Value weighed = b.inputs.size() > 1 ? grad * widen(b.input(1)) : grad;
    const double share = 1 / static_cast<double>(x.shape().back().value());

    Value slope = -row_mean(weighed * unit);
    if (b.grad(1)) slope = slope - b.grad(1) * inverse * share;
    Value direction = multiply_add(unit, slope, weighed);
    if (centered) direction = direction - row_mean(weighed);
    Value x_grad = direction * inverse;
    if (centered && b.grad(2)) x_grad = x_grad + b.grad(2) * share;

    Values grads{cast(x_grad, b.input().dtype())};
    for (std::size_t i = 1; i < b.inputs.size(); ++i) {
      const Value total = sum_keeping(i == 1 ? grad * unit : grad, first_axes(x.rank() - 1));
      grads.push_back(cast(reshape(total, b.input(i).shape()), b.input(i).dtype()));
    }
    return grads;
  }

 private:
  static Value row_mean(Value x) { return detail::mean_keeping(x, {x.rank() - 1}); }
};

}  // namespace op

namespace detail {

inline Value norm(const op::Norm& op, const Values& inputs, Site site = {}) {
  const std::string_view name = op.centered ? "layer_norm" : "rms_norm";
  const Value x = require_real(name, inputs[0], site);
  if (x.rank() == 0) reject(name, x, site, x.type(), " has no axis to normalize");
  if (!(op.epsilon >= 0 && std::isfinite(op.epsilon))) reject(name, x, site, op.epsilon, " is no epsilon");
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (!is_real(inputs[i].dtype()) || inputs[i].shape() != Dims{x.shape().back()}) {
      reject(name, x, site, inputs[i].type(), " is not one real number for each column of ", x.type());
    }
  }
  require_epsilon(op.centered ? "layer_norm" : "rms_norm", x, op.epsilon, site);
  std::vector<TensorType> results(op.centered ? 3 : 2, reduced_type({DType::f32, x.shape()}, {x.rank() - 1}));
  results[0] = x.type();
  return data_of(x.graph()).add(op, inputs, results, site)[0];
}

}  // namespace detail

/// Normalizes along the last axis. The weight and the bias may have another real type than x.
inline Value layer_norm(Value x, Value weight, Value bias, const NormOptions& options = {},
                        Site site = Site::current()) {
  return detail::norm({true, options.epsilon}, {x, weight, bias}, site);
}

/// Divides by the root of the mean square along the last axis.
inline Value rms_norm(Value x, Value weight, const NormOptions& options = {}, Site site = Site::current()) {
  return detail::norm({false, options.epsilon}, {x, weight}, site);
}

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

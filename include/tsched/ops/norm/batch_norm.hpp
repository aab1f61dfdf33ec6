#pragma once

#include <optional>
#include <string_view>

#include "tsched/ops/control/reassign.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/ops/math.hpp"
#include "tsched/ops/norm/moments.hpp"

namespace tsched {

struct BatchNormOptions {
  double momentum = 0.1;
  double epsilon = 1e-5;
  /// The graph's mode, unless given.
  std::optional<Mode> mode{};
};

namespace detail {

/// Sums over every axis but the channels', the last.
[[nodiscard]] inline Value per_channel(Value x) {
  return reshape(sum_keeping(x, first_axes(x.rank() - 1)), {x.shape().back()});
}

/// A norm's results after the first are statistics, which only its own gradient differentiates through.
inline void refuse_second_derivative(const Backward& b) {
  for (std::size_t i = 1; i < b.grads.size(); ++i) {
    if (b.grad(i)) fail("its statistics have no gradient, so it has no second derivative");
  }
}

}  // namespace detail

namespace op {

/// (x, weight, bias) to (y, mean, unbiased variance, inverse deviation), with the batch's own statistics.
struct BatchNorm {
  static constexpr std::string_view name = "batch_norm";
  double epsilon = 1e-5;

  bool operator==(const BatchNorm&) const = default;

  [[nodiscard]] Values decompose(const Call& call) const {
    using namespace detail;
    const Value x = call.inputs[0];
    const double count = group_size(x.type(), call.results[1]);
    if (count < 2) fail("training needs more than one value per channel, and the input is ", x.type());

    const Moments moments = moments_of(x, first_axes(x.rank() - 1));
    const Value mean = reshape(moments.mean, call.results[1].shape);
    const Value variance = reshape(moments.variance, call.results[1].shape);
    const Value inverse = rsqrt(variance + epsilon);
    return {normalize(x, mean, call.inputs[1] * inverse, call.inputs[2], x.dtype()), mean,
            variance * (count / (count - 1)), inverse};
  }

  static Values gradient(const Backward& b) {
    using namespace detail;
    refuse_second_derivative(b);
    const Value x = b.input(0);
    const Value mean = b.result(1);
    const Value inverse = b.result(3);
    const Value scale = b.input(1) * inverse;
    const Value grad = widen(b.grad());
    const double count = group_size(x.type(), mean.type());

    const Value bias_grad = per_channel(grad);
    const Value weight_grad = per_channel(grad * zip(Subtract{}, {x, mean}, DType::f32)) * inverse;
    const Value slope = weight_grad * inverse * scale * (-1 / count);
    const Value level = bias_grad * scale * (-1 / count);
    const Value correction = normalize(x, mean, slope, level, DType::f32);
    return {multiply_add(b.grad(), scale, correction), weight_grad, bias_grad};
  }
};

/// Batch norm with fixed statistics: (x, scale, shift, mean, bias) to (x - mean) * scale + bias, by channel. But for
/// rounding, that is x * scale + shift.
struct FrozenBatchNorm {
  static constexpr std::string_view name = "batch_norm";
  static Values decompose(const Call& call) {
    return {detail::normalize(call.inputs[0], call.inputs[3], call.inputs[1], call.inputs[4], call.results[0].dtype)};
  }
};

}  // namespace op

/// Normalizes each channel, the last axis. The other four tensors are f32, with one element per channel.
/// In training, it also assigns to the running mean and variance, which must be state. Uses that share them
/// update them in turn.
inline Value batch_norm(Value x, Value weight, Value bias, Value running_mean, Value running_variance,
                        const BatchNormOptions& options = {}, Site site = Site::current()) {
  detail::require_epsilon("batch_norm", x, options.epsilon, site);
  if (!(options.momentum >= 0 && options.momentum <= 1))
    detail::reject("batch_norm", x, site, "the momentum must be between 0 and 1, but is ", options.momentum);
  if (detail::require_real("batch_norm", x, site).rank() < 2)
    detail::reject("batch_norm", x, site, x.type(), " is no batch");
  const TensorType channels{DType::f32, {x.shape().back()}};
  for (const Value& each : {weight, bias, running_mean, running_variance}) {
    if (each.type() != channels)
      detail::reject("batch_norm", x, site, x.type(), " needs ", channels, ", not ", each.type());
  }
  if (options.mode.value_or(x.graph().mode()) == Mode::evaluation) {
    const Value scale = multiply(weight, rsqrt(add(running_variance, options.epsilon, site), site), site);
    const Value shift = subtract(bias, multiply(running_mean, scale, site), site);
    return detail::emit(op::FrozenBatchNorm{}, {x, scale, shift, running_mean, bias}, x.type(), site);
  }
  const Values results = detail::data_of(x.graph()).add(op::BatchNorm{options.epsilon}, {x, weight, bias},
                                                        {x.type(), channels, channels, channels}, site);
  const auto follow = [&](Value running, Value batch) {
    const Value share = multiply(stop_gradient(batch, site), options.momentum, site);
    detail::advance(
        running, [&](Value old) { return add(multiply(old, 1 - options.momentum, site), share, site); }, site);
  };
  follow(running_mean, results[1]);
  follow(running_variance, results[2]);
  return results[0];
}

template <Element T, StaticShape S, StaticShape C>
Tensor<T, S> batch_norm(const Tensor<T, S>& x, const Tensor<float, C>& weight, const Tensor<float, C>& bias,
                        const Variable<float, C>& running_mean, const Variable<float, C>& running_variance,
                        const BatchNormOptions& options = {}, Site site = Site::current()) {
  static_assert(Real<T> && S::rank >= 2, "batch_norm: the input must be a batch of real elements, channels last");
  static_assert(detail::same_shape<C, detail::Extents<detail::At<S, -1>>>,
                "batch_norm: weight, bias and statistics must have one element per channel");
  return Tensor<T, S>(batch_norm(Value(x), weight, bias, running_mean, running_variance, options, site));
}

}  // namespace tsched

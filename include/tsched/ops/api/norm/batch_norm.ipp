#pragma once

#include "tsched/ops/api/norm/batch_norm.hpp"
#include "tsched/ops/norm/batch_norm.hpp"

namespace tsched {
namespace op {

TSCHED_API Values BatchNorm::decompose(const Call& call) const {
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

TSCHED_API Values BatchNorm::gradient(const Backward& b) {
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
  // Folding the mean in saves registers. Its rounding error is far below that of a 16-bit x.
  const Value correction = bits_of(x.dtype()) > 16 ? normalize(x, mean, slope, level, DType::f32)
                                                   : zip(MultiplyAdd{}, {x, slope, level - slope * mean}, DType::f32);
  return {multiply_add(b.grad(), scale, correction), weight_grad, bias_grad};
}

TSCHED_API Values FrozenBatchNorm::decompose(const Call& call) {
  return {detail::normalize(call.inputs[0], call.inputs[3], call.inputs[1], call.inputs[4], call.results[0].dtype)};
}

}  // namespace op

namespace detail {

inline void require_channels(Value x, const Values& coefficients, double epsilon, Site site) {
  require_epsilon("batch_norm", x, epsilon, site);
  if (require_below_f64("batch_norm", x, site).rank() < 2) reject("batch_norm", x, site, x.type(), " is no batch");
  const TensorType channels{DType::f32, {x.shape().back()}};
  for (const Value& each : coefficients) {
    if (each.type() != channels) reject("batch_norm", x, site, x.type(), " needs ", channels, ", not ", each.type());
  }
}

}  // namespace detail

TSCHED_API BatchNormalized normalize_batch(Value x, Value weight, Value bias, const NormOptions& options, Site site) {
  detail::require_channels(x, {weight, bias}, options.epsilon, site);
  const Values results = detail::data_of(x.graph()).add(op::BatchNorm{options.epsilon}, {x, weight, bias},
                                                        {x.type(), bias.type(), bias.type(), bias.type()}, site);
  return {results[0], stop_gradient(results[1], site), stop_gradient(results[2], site)};
}

TSCHED_API Value batch_norm(Value x, Value weight, Value bias, Value running_mean, Value running_variance,
                            const BatchNormOptions& options, Site site) {
  detail::require_channels(x, {weight, bias, running_mean, running_variance}, options.epsilon, site);
  if (!(options.momentum >= 0 && options.momentum <= 1))
    detail::reject("batch_norm", x, site, "the momentum must be between 0 and 1, but is ", options.momentum);
  if (options.mode.value_or(x.graph().mode()) == Mode::evaluation) {
    const Value scale = multiply(weight, rsqrt(add(running_variance, options.epsilon, site), site), site);
    const Value shift = subtract(bias, multiply(running_mean, scale, site), site);
    return detail::emit(op::FrozenBatchNorm{}, {x, scale, shift, running_mean, bias}, x.type(), site);
  }
  const BatchNormalized own = normalize_batch(x, weight, bias, {options.epsilon}, site);
  const auto follow = [&](Value running, Value batch) {
    const Value share = multiply(batch, options.momentum, site);
    detail::advance(
        running, [&](Value old) { return add(multiply(old, 1 - options.momentum, site), share, site); }, site);
  };
  follow(running_mean, own.mean);
  follow(running_variance, own.variance);
  return own.y;
}

}  // namespace tsched

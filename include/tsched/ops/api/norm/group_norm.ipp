#pragma once

#include "tsched/ops/api/norm/group_norm.hpp"
#include "tsched/ops/norm/group_norm.hpp"

namespace tsched {
namespace op {

TSCHED_API Values GroupNorm::decompose(const Call& call) const {
  using namespace detail;
  const Value x = call.inputs[0];

  const Moments within = moments_of(x, pixel_axes(x));
  const auto [mean, between] = moments_of(by_group(within.mean), {2});
  const Value inverse = rsqrt(group_mean(by_group(within.variance)) + between + epsilon);
  const Value scale = call.inputs[1] * by_channel(inverse, x);
  return {normalize(x, by_channel(mean, x), scale, call.inputs[2], x.dtype()), mean, inverse};
}

TSCHED_API Values GroupNorm::gradient(const Backward& b) const {
  using namespace detail;
  refuse_second_derivative(b);
  const Value x = b.input(0);
  const Value weight = b.input(1);
  const Value mean = b.result(1);
  const Value inverse = b.result(2);
  const Value grad = widen(b.grad());

  const Value bias_grads = sum_of_pixels(grad);
  const Value weight_grads =
      sum_of_pixels(grad * zip(Subtract{}, {x, by_channel(mean, x)}, DType::f32)) * by_channel(inverse, x);
  const Value share = inverse * (-1 / group_size(x.type(), bias_grads.type()));
  const Value slope = group_mean(by_group(weight_grads * weight)) * inverse * share;
  const Value level = group_mean(by_group(bias_grads * weight)) * share;
  const Value correction = normalize(x, by_channel(mean, x), by_channel(slope, x), by_channel(level, x), DType::f32);
  return {multiply_add(b.grad(), weight * by_channel(inverse, x), correction), per_channel(weight_grads),
          per_channel(bias_grads)};
}

TSCHED_API Value GroupNorm::by_group(Value totals) const {
  return reshape(totals, {totals.shape()[0], groups, totals.shape().back().value() / groups});
}

TSCHED_API Value GroupNorm::group_mean(Value grouped) { return detail::mean_keeping(grouped, {2}); }

TSCHED_API Value GroupNorm::by_channel(Value statistic, Value x) const {
  const Dims shape = detail::reduced_type(x.type(), detail::pixel_axes(x)).shape;
  return reshape(broadcast(statistic, {shape[0], groups, shape.back().value() / groups}), shape);
}

}  // namespace op

TSCHED_API Value group_norm(Value x, int groups, Value weight, Value bias, const NormOptions& options, Site site) {
  const Dims shape = detail::require_below_f64("group_norm", x, site).shape();
  detail::require_epsilon("group_norm", x, options.epsilon, site);
  if (x.rank() < 2 || !shape.back().is_constant()) {
    detail::reject("group_norm", x, site, x.type(), " is no batch with a constant number of channels");
  }
  if (groups < 1 || shape.back().value() % groups != 0) {
    detail::reject("group_norm", x, site, groups, " groups do not divide the channels of ", x.type());
  }
  const TensorType channels{DType::f32, {shape.back()}};
  for (const Value& each : {weight, bias}) {
    if (each.type() != channels)
      detail::reject("group_norm", x, site, x.type(), " needs ", channels, ", not ", each.type());
  }
  const TensorType statistic{DType::f32, {shape[0], groups, 1}};
  return detail::data_of(x.graph()).add(op::GroupNorm{groups, options.epsilon}, {x, weight, bias},
                                        {x.type(), statistic, statistic}, site)[0];
}

}  // namespace tsched

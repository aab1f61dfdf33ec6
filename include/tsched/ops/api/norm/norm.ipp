#pragma once

#include "tsched/ops/api/norm/norm.hpp"
#include "tsched/ops/norm/norm.hpp"

namespace tsched {
namespace op {

TSCHED_API Values Norm::decompose(const Call& call) const {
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

TSCHED_API Values Norm::gradient(const Backward& b) const {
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

TSCHED_API Value Norm::row_mean(Value x) { return detail::mean_keeping(x, {x.rank() - 1}); }

}  // namespace op

TSCHED_API Value layer_norm(Value x, Value weight, Value bias, const NormOptions& options, Site site) {
  return detail::norm({true, options.epsilon}, {x, weight, bias}, site);
}

TSCHED_API Value rms_norm(Value x, Value weight, const NormOptions& options, Site site) {
  return detail::norm({false, options.epsilon}, {x, weight}, site);
}

}  // namespace tsched

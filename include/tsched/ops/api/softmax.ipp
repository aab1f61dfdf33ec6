#pragma once

#include "tsched/ops/api/softmax.hpp"
#include "tsched/ops/softmax.hpp"

namespace tsched {
namespace op {

TSCHED_API Values Softmax::decompose(const Call& call) const {
  const Value weights = exp(detail::below_peak(call.inputs[0], {axis}));
  return {cast(weights / detail::sum_keeping(weights, {axis}), call.inputs[0].dtype())};
}

TSCHED_API Values Softmax::gradient(const Backward& b) const {
  const Value grad = detail::widen(b.grad());
  const Value y = detail::widen(b.result());
  return {cast(y * (grad - detail::sum_keeping(grad * y, {axis})), b.input().dtype())};
}

TSCHED_API Values LogSoftmax::decompose(const Call& call) const {
  const Value lowered = detail::below_peak(call.inputs[0], {axis});
  return {cast(lowered - log(detail::sum_keeping(exp(lowered), {axis})), call.inputs[0].dtype())};
}

TSCHED_API Values LogSoftmax::gradient(const Backward& b) const {
  const Value grad = detail::widen(b.grad());
  return {cast(grad - exp(detail::widen(b.result())) * detail::sum_keeping(grad, {axis}), b.input().dtype())};
}

}  // namespace op

TSCHED_API Value softmax(Value x, int axis, Site site) {
  return detail::map(op::Softmax{detail::checked_axes("softmax", x, {axis}, site)[0]},
                     detail::require_real("softmax", x, site), site);
}

TSCHED_API Value log_softmax(Value x, int axis, Site site) {
  const op::LogSoftmax op{detail::checked_axes("log_softmax", x, {axis}, site)[0]};
  return detail::map(op, detail::require_real("log_softmax", x, site), site);
}

}  // namespace tsched

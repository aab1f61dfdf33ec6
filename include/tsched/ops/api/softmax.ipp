#pragma once

#include <string>
#include <utility>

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

TSCHED_API Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options, Site site) {
  using namespace detail;
  Dims rows = require_real("cross_entropy", logits, site).shape();
  if (rows.empty() || !is_integer(labels.dtype()) || Dims(rows.begin(), rows.end() - 1) != labels.shape()) {
    reject("cross_entropy", logits, site, "the labels ", labels.type(), " do not suit the logits ", logits.type());
  }
  GraphData& data = data_of(logits.graph());
  const Inheriting inheriting(
      data, data.inherited.value_or(Origin{.site = site, .op = "cross_entropy", .region = data.open_region}));
  const Extent classes = std::exchange(rows.back(), 1);
  const Axes last{logits.rank() - 1};
  const Value label = reshape(labels.dtype() == DType::i64 ? labels : cast(labels, DType::i32), rows);
  const Value hit = tsched::equal(emit(logits.graph(), Iota{last[0]}, {label.dtype(), logits.shape()}), label);

  const Value wide = widen(logits);
  const Value peak = stop_gradient(extremum_keeping(Opcode::reduce_max, wide, last));
  const Value total = sum_keeping(map(QuickExp{}, wide - peak), last);
  const Value losses = log(total) + (peak - sum_keeping(where(hit, wide, 0), last));

  const Value unknown = out_of_range(label, classes, site);
  const std::string complaint = cat("cross_entropy: a label is outside the ", classes, " classes");
  if (!options.ignore_index) {
    fail_if(unknown, complaint, site);
    return mean(losses, {});
  }
  const Value ignored = tsched::equal(label, *options.ignore_index);
  fail_if(where(ignored, 0, unknown), complaint, site);
  return sum(where(ignored, 0, losses), {}) / sum(1 - widen(ignored), {});
}

}  // namespace tsched

#pragma once

#include <limits>
#include <string_view>

#include "tsched/ops/math.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched {
namespace detail {

/// x in f32 less its largest element along the axes, so that no exponential overflows.
[[nodiscard]] inline Value below_peak(Value x, const Axes& axes) {
  return widen(x) - widen(extremum_keeping(Opcode::reduce_max, x, axes));
}

}  // namespace detail

namespace op {

struct Softmax {
  static constexpr std::string_view name = "softmax";
  int axis = 0;

  bool operator==(const Softmax&) const = default;
  [[nodiscard]] Values decompose(const Call& call) const {
    const Value weights = exp(detail::below_peak(call.inputs[0], {axis}));
    return {cast(weights / detail::sum_keeping(weights, {axis}), call.inputs[0].dtype())};
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    const Value grad = detail::widen(b.grad());
    const Value y = detail::widen(b.result());
    return {cast(y * (grad - detail::sum_keeping(grad * y, {axis})), b.input().dtype())};
  }
};

struct LogSoftmax {
  static constexpr std::string_view name = "log_softmax";
  int axis = 0;

  bool operator==(const LogSoftmax&) const = default;
  [[nodiscard]] Values decompose(const Call& call) const {
    const Value lowered = detail::below_peak(call.inputs[0], {axis});
    return {cast(lowered - log(detail::sum_keeping(exp(lowered), {axis})), call.inputs[0].dtype())};
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    const Value grad = detail::widen(b.grad());
    return {cast(grad - exp(detail::widen(b.result())) * detail::sum_keeping(grad, {axis}), b.input().dtype())};
  }
};

}  // namespace op

inline Value softmax(Value x, int axis, Site site = Site::current()) {
  return detail::map(op::Softmax{detail::checked_axes("softmax", x, {axis}, site)[0]},
                     detail::require_real("softmax", x, site), site);
}

inline Value log_softmax(Value x, int axis, Site site = Site::current()) {
  const op::LogSoftmax op{detail::checked_axes("log_softmax", x, {axis}, site)[0]};
  return detail::map(op, detail::require_real("log_softmax", x, site), site);
}

/// The mean f32 loss of [..., classes] logits for [...] integer labels. A label that is no class makes it NaN.
inline Value cross_entropy(Value logits, Value labels, Site site = Site::current()) {
  Dims rows = logits.shape();
  if (rows.empty() || !detail::is_integer(labels.dtype()) || Dims(rows.begin(), rows.end() - 1) != labels.shape()) {
    detail::reject("cross_entropy", logits, site, "the labels ", labels.type(), " do not suit the logits ",
                   logits.type());
  }
  rows.back() = 1;
  const int axis = logits.rank() - 1;
  const Value label = reshape(labels.dtype() == DType::i64 ? labels : cast(labels, DType::i32, site), rows, site);
  const Value classes = detail::emit(logits.graph(), detail::Iota{axis}, {label.dtype(), logits.shape()}, site);
  const Value hit = tsched::equal(classes, label, site);
  const Value scores =
      log_softmax(detail::widen(detail::require_real("cross_entropy", logits, site), site), axis, site);
  const Value picked = detail::sum_keeping(where(hit, scores, 0, site), {axis}, site);
  const Value known = detail::extremum_keeping(detail::Opcode::reduce_max, hit, {axis}, site);
  return mean(where(known, negate(picked, site), std::numeric_limits<double>::quiet_NaN(), site), {}, site);
}

template <int Axis = -1, Element T, StaticShape S>
Tensor<T, S> softmax(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(Real<T> && detail::distinct_axes<S::rank, Axis>,
                "softmax: the tensor must be real, and have that axis");
  return Tensor<T, S>(softmax(Value(x), Axis, site));
}

template <int Axis = -1, Element T, StaticShape S>
Tensor<T, S> log_softmax(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(Real<T> && detail::distinct_axes<S::rank, Axis>,
                "log_softmax: the tensor must be real, and have that axis");
  return Tensor<T, S>(log_softmax(Value(x), Axis, site));
}

template <Element T, StaticShape S, Element I, StaticShape L>
Tensor<float, Shape<>> cross_entropy(const Tensor<T, S>& logits, const Tensor<I, L>& labels,
                                     Site site = Site::current()) {
  static_assert(Real<T> && Integer<I>, "cross_entropy: the logits must be real, and the labels integers");
  static_assert(S::rank == L::rank + 1 && detail::same_shape<detail::WithoutAxes<S, -1>, L>,
                "cross_entropy: there must be one label for each row of logits");
  return Tensor<float, Shape<>>(cross_entropy(Value(logits), Value(labels), site));
}

}  // namespace tsched

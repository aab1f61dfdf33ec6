#pragma once

#include <numbers>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tsched/ops/embedding.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/math.hpp"
#include "tsched/ops/sum.hpp"

namespace tsched {

struct CrossEntropyOptions {
  /// Rows with this label add nothing to the loss, and do not count in the mean.
  std::optional<std::int64_t> ignore_index{};
};

namespace detail {

/// For terms of a sum whose largest is 1: the small ones lose a digit, in a third of the instructions.
struct QuickExp {
  static constexpr std::string_view name = "exp";
  Scalar operator()(Scalar x) const { return quick_exp2(x * std::numbers::log2e); }
  static Values gradient(const Backward& b) { return {b.grad() * b.result()}; }
};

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

/// The mean f32 loss of [..., classes] logits for [...] integer labels. A label that is no class, and is not ignored,
/// is an error at the next read.
inline Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options = {},
                           Site site = Site::current()) {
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
                                     const CrossEntropyOptions& options = {}, Site site = Site::current()) {
  static_assert(Real<T> && Integer<I>, "cross_entropy: the logits must be real, and the labels integers");
  static_assert(S::rank == L::rank + 1 && detail::same_shape<detail::WithoutAxes<S, -1>, L>,
                "cross_entropy: there must be one label for each row of logits");
  return Tensor<float, Shape<>>(cross_entropy(Value(logits), Value(labels), options, site));
}

}  // namespace tsched

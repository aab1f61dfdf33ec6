#pragma once

#include <cstdint>
#include <numeric>
#include <string_view>
#include <vector>

#include "tsched/ops/arithmetic.hpp"

namespace tsched {
namespace detail {

/// How many elements of x each element of the result stands for.
[[nodiscard]] inline double group_size(const TensorType& x, const TensorType& result) {
  const std::int64_t count = x.elements() / result.elements();
  return static_cast<double>(count);
}

[[nodiscard]] inline Axes first_axes(int count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// It divides, since a product with the rounded reciprocal would miss the mean of equal elements.
[[nodiscard]] inline Value mean_keeping(Value x, const Axes& axes) {
  const Value total = sum_keeping(x, axes);
  return total / group_size(x.type(), total.type());
}

struct Mean {
  static constexpr std::string_view name = "mean";
  Axes axes;

  bool operator==(const Mean&) const = default;
  [[nodiscard]] Values decompose(const Call& call) const {
    const Value x = call.inputs[0];
    return {cast(mean_keeping(widen(x), axes), x.dtype())};
  }
  static Values gradient(const Backward& b) {
    return {broadcast(b.grad() * (1 / group_size(b.input().type(), b.result().type())), b.input().shape())};
  }
};

/// (x, its largest or smallest element) to whether x is that one, which a NaN always is.
struct Attains {
  static constexpr std::string_view name = "compare";
  Scalar operator()(Scalar x, Scalar extreme) const { return equal(x, extreme) || !equal(x, x); }
};

struct Extremum {
  static constexpr std::string_view name = "max or min";
  Reduction reduction;

  bool operator==(const Extremum&) const = default;
  /// Ties share the gradient evenly.
  [[nodiscard]] Values gradient(const Backward& b) const {
    const Value hit = zip(Attains{}, {b.input(), b.result()}, DType::boolean);
    const Value share = widen(b.grad()) / sum_keeping(widen(hit), reduction.axes);
    return {where(hit, cast(share, b.grad().dtype()), 0)};
  }
};

[[nodiscard]] inline Value extremum_keeping(Opcode opcode, Value x, const Axes& axes, Site site = {}) {
  return axes.empty() ? x : emit(Extremum{{opcode, axes}}, {x}, reduced_type(x.type(), axes), site);
}

/// No axes means all.
[[nodiscard]] inline Axes reduced_axes(std::string_view op, Value x, const Axes& axes, Site site) {
  return axes.empty() ? first_axes(x.rank()) : checked_axes(op, x, axes, site);
}

[[nodiscard]] inline Value drop_axes(Value x, const Axes& sorted, Site site) {
  Dims shape = x.shape();
  for (std::size_t i = sorted.size(); i-- > 0;) shape.erase(shape.begin() + sorted[i]);
  return reshape(x, shape, site);
}

[[nodiscard]] inline Value extremum(Opcode opcode, Value x, const Axes& axes, Site site) {
  const Axes sorted = reduced_axes(Extremum::name, x, axes, site);
  return drop_axes(extremum_keeping(opcode, x, sorted, site), sorted, site);
}

template <Element T, StaticShape S, int... Axes>
struct ReducedTensor {
  static_assert(distinct_axes<S::rank, Axes...>, "a reduction's axes must exist, and each be named once");
  using type = Tensor<T, WithoutAxes<S, Axes...>>;
};
template <Element T, StaticShape S, int... Axes>
using Reduced = typename ReducedTensor<T, S, Axes...>::type;

}  // namespace detail

// A reduction drops the axes named, or all if none is. Reals are accumulated in f32.

inline Value mean(Value x, const std::vector<int>& axes, Site site = Site::current()) {
  const detail::Axes sorted = detail::reduced_axes("mean", detail::require_real("mean", x, site), axes, site);
  return detail::drop_axes(detail::emit(detail::Mean{sorted}, {x}, detail::reduced_type(x.type(), sorted), site),
                           sorted, site);
}

inline Value max(Value x, const std::vector<int>& axes, Site site = Site::current()) {
  return detail::extremum(detail::Opcode::reduce_max, x, axes, site);
}

inline Value min(Value x, const std::vector<int>& axes, Site site = Site::current()) {
  return detail::extremum(detail::Opcode::reduce_min, x, axes, site);
}

/// The i32 index of the first largest element, or of the first NaN.
inline Value argmax(Value x, int axis, Site site = Site::current()) {
  const detail::Axes axes = detail::checked_axes("argmax", x, {axis}, site);
  const Value index = detail::emit(x.graph(), detail::Iota{axes[0]}, {DType::i32, x.shape()}, site);
  const Value peak = detail::extremum_keeping(detail::Opcode::reduce_max, x, axes, site);
  return min(where(detail::zip(detail::Attains{}, {x, peak}, DType::boolean, site), index, INT32_MAX, site), axes,
             site);
}

template <int... Axes, Element T, StaticShape S>
auto mean(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(Real<T>, "mean: the elements must be real; cast the tensor");
  return detail::Reduced<T, S, Axes...>(mean(Value(x), {Axes...}, site));
}

template <int... Axes, Element T, StaticShape S>
auto max(const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::Reduced<T, S, Axes...>(max(Value(x), {Axes...}, site));
}

template <int... Axes, Element T, StaticShape S>
auto min(const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::Reduced<T, S, Axes...>(min(Value(x), {Axes...}, site));
}

template <int Axis = -1, Element T, StaticShape S>
auto argmax(const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::Reduced<std::int32_t, S, Axis>(argmax(Value(x), Axis, site));
}

}  // namespace tsched

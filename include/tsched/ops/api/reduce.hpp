#pragma once

#include <cstdint>
#include <vector>

#include "tsched/ops/api/arithmetic.hpp"

namespace tsched {
namespace detail {

template <Element T, StaticShape S, int... Axes>
struct ReducedTensor {
  static_assert(distinct_axes<S::rank, Axes...>, "a reduction's axes must exist, and each be named once");
  using type = Tensor<T, WithoutAxes<S, Axes...>>;
};
template <Element T, StaticShape S, int... Axes>
using Reduced = typename ReducedTensor<T, S, Axes...>::type;

}  // namespace detail

// A reduction drops the axes named, or all if none is. Reals are accumulated in f32 or f64.

TSCHED_API Value mean(Value x, const std::vector<int>& axes, Site site = Site::current());

TSCHED_API Value max(Value x, const std::vector<int>& axes, Site site = Site::current());

TSCHED_API Value min(Value x, const std::vector<int>& axes, Site site = Site::current());

/// The i32 index of the first largest element, or of the first NaN.
TSCHED_API Value argmax(Value x, int axis, Site site = Site::current());

/// Whether any element is true, or all are. A number is true unless it is 0.
TSCHED_API Value any(Value x, const std::vector<int>& axes, Site site = Site::current());
TSCHED_API Value all(Value x, const std::vector<int>& axes, Site site = Site::current());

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

template <int... Axes, Element T, StaticShape S>
auto any(const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::Reduced<bool, S, Axes...>(any(Value(x), {Axes...}, site));
}

template <int... Axes, Element T, StaticShape S>
auto all(const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::Reduced<bool, S, Axes...>(all(Value(x), {Axes...}, site));
}

template <int Axis = -1, Element T, StaticShape S>
auto argmax(const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::Reduced<std::int32_t, S, Axis>(argmax(Value(x), Axis, site));
}

}  // namespace tsched

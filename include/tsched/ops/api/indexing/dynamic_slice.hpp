#pragma once

// The offset is an integer scalar, or has the shape of the tensor's first axes, such as one for each sequence of a
// batch. A slice that leaves the axis raises a fault.

#include <concepts>

#include "tsched/graph/api.hpp"

namespace tsched {

/// The `length` elements along an axis from `offset` on.
TSCHED_API Value dynamic_slice(Value x, int axis, Value offset, Extent length, Site site = Site::current());

/// x with `part` written along an axis from `offset` on. If the result is assigned to x, or overwrites it, only the
/// slice is written.
TSCHED_API Value dynamic_update_slice(Value x, int axis, Value offset, Value part, Site site = Site::current());

template <int Axis, auto Length, Element T, StaticShape S, Element I, StaticShape Offsets>
auto dynamic_slice(const Tensor<T, S>& x, const Tensor<I, Offsets>& offset, Site site = Site::current()) {
  static_assert(detail::distinct_axes<S::rank, Axis>, "dynamic_slice: the tensor has no such axis");
  static_assert(Integer<I>, "dynamic_slice: the offset must be an integer");
  using Part = typename detail::Lift<Length>::type;
  return Tensor<T, detail::WithExtent<S, Axis, Part>>(
      dynamic_slice(Value(x), Axis, Value(offset), Part::erase(), site));
}

template <int Axis, Element T, StaticShape S, Element I, StaticShape Offsets, TypedTensor X>
auto dynamic_update_slice(const Tensor<T, S>& x, const Tensor<I, Offsets>& offset, const X& part,
                          Site site = Site::current()) {
  static_assert(detail::distinct_axes<S::rank, Axis>, "dynamic_update_slice: the tensor has no such axis");
  static_assert(Integer<I>, "dynamic_update_slice: the offset must be an integer");
  static_assert(std::same_as<T, typename X::element_type> &&
                    detail::same_shape<S, detail::WithExtent<typename X::shape_type, Axis, detail::At<S, Axis>>>,
                "dynamic_update_slice: the part must be like the tensor, but for its length along the axis");
  return Tensor<T, S>(dynamic_update_slice(Value(x), Axis, Value(offset), Value(part), site));
}

}  // namespace tsched

#pragma once

#include <concepts>
#include <cstdint>
#include <vector>

#include "tsched/ops/api/broadcast.hpp"

namespace tsched {
namespace detail {

template <StaticShape S, int... Order>
using Permuted = Extents<At<S, Order>...>;

template <StaticExtent First, StaticExtent... Rest>
struct Total {
  using type = First;
};
template <StaticExtent First, StaticExtent Second, StaticExtent... Rest>
struct Total<First, Second, Rest...> : Total<Plus<First, Second>, Rest...> {};

}  // namespace detail

/// Axis i of the result is axis `order[i]` of x.
TSCHED_API Value transpose(Value x, const std::vector<int>& order, Site site = Site::current());

/// Elements `begin` up to but not including `end` along one axis.
TSCHED_API Value slice(Value x, int axis, std::int64_t begin, std::int64_t end, Site site = Site::current());

/// Adds zeros at both ends of one axis.
TSCHED_API Value pad(Value x, int axis, std::int64_t before, std::int64_t after, Site site = Site::current());

TSCHED_API Value concat(const Values& parts, int axis, Site site = Site::current());

/// With no axes given, it swaps the two of a matrix.
template <int... Order, Element T, StaticShape S>
auto transpose(const Tensor<T, S>& x, Site site = Site::current()) {
  if constexpr (sizeof...(Order) == 0) {
    return transpose<1, 0>(x, site);
  } else {
    static_assert(sizeof...(Order) == S::rank && detail::distinct_axes<S::rank, Order...>,
                  "transpose: name every axis once");
    return Tensor<T, detail::Permuted<S, Order...>>(transpose(Value(x), {Order...}, site));
  }
}

template <int Axis, std::int64_t Begin, std::int64_t End, Element T, StaticShape S>
auto slice(const Tensor<T, S>& x, Site site = Site::current()) {
  using Whole = detail::At<S, Axis>;
  static_assert(detail::distinct_axes<S::rank, Axis>, "slice: the tensor has no such axis");
  static_assert(0 <= Begin && Begin < End && (!Whole::fixed || End <= detail::fixed_value<Whole>),
                "slice: the range must be inside the axis, and not empty");
  return Tensor<T, detail::WithExtent<S, Axis, detail::FixedOrOne<End - Begin>>>(
      slice(Value(x), Axis, Begin, End, site));
}

template <int Axis, std::int64_t Before, std::int64_t After, Element T, StaticShape S>
auto pad(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(detail::distinct_axes<S::rank, Axis>, "pad: the tensor has no such axis");
  static_assert(Before >= 0 && After >= 0 && Before + After > 0, "pad: add at least one zero, and take none away");
  using Padded = detail::Plus<detail::At<S, Axis>, detail::FixedOrOne<Before + After>>;
  return Tensor<T, detail::WithExtent<S, Axis, Padded>>(pad(Value(x), Axis, Before, After, site));
}

/// Errors name the line of the first part, as no default argument can follow a pack.
template <int Axis, Element T, StaticShape S, TypedTensor... Rest>
auto concat(const Tensor<T, S>& first, const Rest&... rest) {
  using Length = typename detail::Total<detail::At<S, Axis>, detail::At<typename Rest::shape_type, Axis>...>::type;
  using Result = detail::WithExtent<S, Axis, Length>;
  static_assert(detail::distinct_axes<S::rank, Axis>, "concat: the tensors have no such axis");
  static_assert((std::same_as<T, typename Rest::element_type> && ...), "concat: the parts differ in element type");
  static_assert((detail::same_shape<Result, detail::WithExtent<typename Rest::shape_type, Axis, Length>> && ...),
                "concat: the parts must agree on every other axis");
  return Tensor<T, Result>(concat(Values{first, rest...}, Axis, detail::line_of(first)));
}

}  // namespace tsched

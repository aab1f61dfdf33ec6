#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "tsched/ops/api/broadcast.hpp"

namespace tsched {

/// The end of a slice that takes the rest of the axis.
inline constexpr std::int64_t to_end = INT64_MAX;

namespace detail {

template <StaticShape S, int... Order>
using Permuted = Extents<At<S, Order>...>;

template <StaticExtent First, StaticExtent... Rest>
struct Total {
  using type = First;
};
template <StaticExtent First, StaticExtent Second, StaticExtent... Rest>
struct Total<First, Second, Rest...> : Total<Plus<First, Second>, Rest...> {};

/// What a slice's bound stands for in an axis of `Whole` elements.
template <auto Bound, StaticExtent Whole>
struct SliceBound {
  static Extent erase() {
    if constexpr (std::integral<decltype(Bound)>) {
      return static_cast<std::int64_t>(Bound);
    } else {
      return Lift<Bound>::type::erase();
    }
  }

  static constexpr std::uint64_t fingerprint = [] {
    if constexpr (!std::integral<decltype(Bound)>) {
      return Lift<Bound>::type::fingerprint;
    } else {
      constexpr auto bound = static_cast<std::int64_t>(Bound);
      return bound == to_end ? Whole::fingerprint
                             : static_cast<std::uint64_t>(bound) + (bound < 0 ? Whole::fingerprint : 0);
    }
  }();
};

[[nodiscard]] TSCHED_API Extent slice_length(Extent whole, Extent begin, Extent end, std::int64_t step);

template <StaticExtent Whole, auto Begin, auto End, std::int64_t Step>
struct SliceLength {
  using First = SliceBound<Begin, Whole>;
  using Last = SliceBound<End, Whole>;
  static constexpr auto span = static_cast<std::int64_t>(Last::fingerprint - First::fingerprint);
  static constexpr bool has_names = !Whole::fixed || !std::integral<decltype(Begin)> || !std::integral<decltype(End)>;
  /// Names have large fingerprints, so a small span means that they cancel, as in the last three of `batch`.
  static constexpr bool is_constant = !has_names || (span > -(std::int64_t{1} << 40) && span < std::int64_t{1} << 40);
  static constexpr bool is_valid = Step > 0 && (!is_constant || span > 0) &&
                                   (has_names || (First::fingerprint < Whole::fingerprint &&
                                                  Last::fingerprint <= Whole::fingerprint));

  struct Named {
    static constexpr bool fixed = false;
    static constexpr std::uint64_t fingerprint = Step == 1 ? static_cast<std::uint64_t>(span) : mix(span, Step);
    static Extent erase() { return slice_length(Whole::erase(), First::erase(), Last::erase(), Step); }
  };
  using type = std::conditional_t<is_constant, FixedOrOne<ceil_div(span, Step > 0 ? Step : 1)>, Named>;
};

}  // namespace detail

/// Axis i of the result is axis `order[i]` of x.
TSCHED_API Value transpose(Value x, const std::vector<int>& order, Site site = Site::current());

/// Elements `begin` up to but not including `end` along one axis. A negative bound counts from the end.
TSCHED_API Value slice(Value x, int axis, Extent begin, Extent end, Site site = Site::current());

/// Every `step`th of those, from the first on.
TSCHED_API Value slice(Value x, int axis, Extent begin, Extent end, std::int64_t step, Site site = Site::current());

/// Reverses one axis.
TSCHED_API Value flip(Value x, int axis, Site site = Site::current());

/// Moves the elements `shift` places along one axis. Those that leave at one end come in at the other.
TSCHED_API Value roll(Value x, int axis, std::int64_t shift, Site site = Site::current());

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

template <int Axis, auto Begin, auto End, std::int64_t Step = 1, Element T, StaticShape S>
auto slice(const Tensor<T, S>& x, Site site = Site::current()) {
  using Length = detail::SliceLength<detail::At<S, Axis>, Begin, End, Step>;
  static_assert(detail::distinct_axes<S::rank, Axis>, "slice: the tensor has no such axis");
  static_assert(Length::is_valid, "slice: the range must be inside the axis and not empty, and the step positive");
  return Tensor<T, detail::WithExtent<S, Axis, typename Length::type>>(
      slice(Value(x), Axis, Length::First::erase(), Length::Last::erase(), Step, site));
}

template <int Axis, Element T, StaticShape S>
Tensor<T, S> flip(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(detail::distinct_axes<S::rank, Axis>, "flip: the tensor has no such axis");
  return Tensor<T, S>(flip(Value(x), Axis, site));
}

template <int Axis, Element T, StaticShape S>
Tensor<T, S> roll(const Tensor<T, S>& x, std::int64_t shift, Site site = Site::current()) {
  static_assert(detail::distinct_axes<S::rank, Axis>, "roll: the tensor has no such axis");
  return Tensor<T, S>(roll(Value(x), Axis, shift, site));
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

#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <tuple>
#include <utility>

#include "tsched/core/hash.hpp"
#include "tsched/core/tensor_type.hpp"

namespace tsched {
namespace detail {

template <std::size_t N>
struct FixedString {
  constexpr FixedString(const char (&literal)[N]) { std::copy_n(literal, N, text); }
  char text[N]{};
};

/// An extent in a type. Its fingerprint is its value when each name stands for that name's hash, so `2 * batch` and
/// `batch + batch` agree with no normal form. The exact check follows when the node is added.
template <class E>
concept StaticExtent = requires {
  { E::fixed } -> std::convertible_to<bool>;
  { E::fingerprint } -> std::convertible_to<std::uint64_t>;
  { E::erase() } -> std::same_as<Extent>;
};

template <std::int64_t N>
struct Fixed {
  static_assert(N > 0, "an extent must be positive");
  static constexpr bool fixed = true;
  static constexpr std::uint64_t fingerprint = N;
  static Extent erase() { return N; }
};

template <StaticExtent A, StaticExtent B>
struct ExtentSum {
  static constexpr bool fixed = false;
  static constexpr std::uint64_t fingerprint = A::fingerprint + B::fingerprint;
  static Extent erase() { return A::erase() + B::erase(); }
};

template <StaticExtent A, StaticExtent B>
struct ExtentProduct {
  static constexpr bool fixed = false;
  static constexpr std::uint64_t fingerprint = A::fingerprint * B::fingerprint;
  static Extent erase() { return A::erase() * B::erase(); }
};

/// Stands in for an extent that a failed static_assert has already explained.
template <std::int64_t N>
using FixedOrOne = Fixed<(N > 0 ? N : 1)>;

template <StaticExtent E>
inline constexpr std::int64_t fixed_value = E::fixed ? static_cast<std::int64_t>(E::fingerprint) : 1;

template <StaticExtent A, StaticExtent B>
using Plus = std::conditional_t<A::fixed && B::fixed, Fixed<fixed_value<A> + fixed_value<B>>, ExtentSum<A, B>>;
template <StaticExtent A, StaticExtent B>
using Times = std::conditional_t<A::fixed && B::fixed, Fixed<fixed_value<A> * fixed_value<B>>, ExtentProduct<A, B>>;

template <StaticExtent A, StaticExtent B>
// NOLINTNEXTLINE(misc-redundant-expression): A may be B
inline constexpr bool same_extent = A::fingerprint == B::fingerprint;

/// `batch * 4` as written in a Shape.
template <class A, class B, bool IsProduct>
struct Formula {
  static constexpr bool symbolic = true;
  static constexpr bool is_product = IsProduct;
  A left;
  B right;

  operator Extent() const {
    const Extent a = left;
    const Extent b = right;
    return IsProduct ? a * b : a + b;
  }
};

template <class T>
concept Symbolic = T::symbolic;
template <class T>
concept ExtentTerm = Symbolic<T> || std::integral<T>;

template <auto E, class T = std::remove_cvref_t<decltype(E)>>
struct Lift {
  using type = typename T::type;
};
template <auto E, std::integral T>
struct Lift<E, T> {
  using type = Fixed<static_cast<std::int64_t>(E)>;
};
template <auto E, class A, class B, bool IsProduct>
struct Lift<E, Formula<A, B, IsProduct>> {
  using Left = typename Lift<E.left>::type;
  using Right = typename Lift<E.right>::type;
  using type = std::conditional_t<IsProduct, Times<Left, Right>, Plus<Left, Right>>;
};

}  // namespace detail

/// An extent whose size is given when a program is compiled.
template <detail::FixedString Name>
struct Symbol {
  /// Shapes use this. Given a `decltype`, nvcc would pass its host compiler a name that does not exist there.
  using type = Symbol;

  static constexpr bool symbolic = true;
  static constexpr bool fixed = false;
  static constexpr std::uint64_t fingerprint = detail::hash_text(Name.text) | 1U;
  static Extent erase() { return Extent::named(Name.text); }

  operator Extent() const { return erase(); }

  // NOLINTNEXTLINE(misc-unconventional-assign-operator): `batch = 128` names a value and changes nothing
  [[nodiscard]] Size operator=(std::int64_t value) const { return {Name.text, value}; }
};

template <detail::ExtentTerm A, detail::ExtentTerm B>
  requires(detail::Symbolic<A> || detail::Symbolic<B>)
constexpr detail::Formula<A, B, false> operator+(A a, B b) {
  return {a, b};
}
template <detail::ExtentTerm A, detail::ExtentTerm B>
  requires(detail::Symbolic<A> || detail::Symbolic<B>)
constexpr detail::Formula<A, B, true> operator*(A a, B b) {
  return {a, b};
}

namespace detail {

using tsched::operator+;
using tsched::operator*;

/// The type behind `Shape`.
template <StaticExtent... E>
struct Extents {
  static constexpr int rank = sizeof...(E);

  /// Counted from the end if negative. Past either end it is 1, as broadcasting has it.
  template <int Axis>
  using At = std::tuple_element_t<(Axis >= rank || Axis < -rank ? rank
                                   : Axis < 0                   ? Axis + rank
                                                                : Axis),
                                  std::tuple<E..., Fixed<1>>>;

  /// The size of a constant axis.
  template <int Axis>
    requires(At<Axis>::fixed && At<Axis>::fingerprint <= INT32_MAX)
  static constexpr int size = static_cast<int>(At<Axis>::fingerprint);

  static constexpr std::array<std::uint64_t, sizeof...(E)> fingerprints{E::fingerprint...};
  static constexpr std::uint64_t count_fingerprint = (std::uint64_t{1} * ... * E::fingerprint);
  static Dims erase() { return dims_from({E::erase()...}); }
};

}  // namespace detail

/// `Shape<batch, 28, 28, 1>`: constants, symbols, and their sums and products. A shape has `rank`, and `size<Axis>`
/// for a constant axis.
template <auto... E>
using Shape = detail::Extents<typename detail::Lift<E>::type...>;

template <class S>
concept StaticShape = requires {
  { S::rank } -> std::convertible_to<int>;
  { S::erase() } -> std::same_as<Dims>;
};

namespace detail {

template <StaticShape S, int Axis>
using At = typename S::template At<Axis>;

template <StaticShape A, StaticShape B>
inline constexpr bool same_shape = std::ranges::equal(A::fingerprints, B::fingerprints);

template <class Rule, class Indices>
struct BuildShape;
template <class Rule, int... I>
struct BuildShape<Rule, std::integer_sequence<int, I...>> {
  using type = Extents<typename Rule::template Axis<I>...>;
};

/// The shape whose axis I is `Rule::Axis<I>`.
template <class Rule, int Rank>
using ShapeFrom = typename BuildShape<Rule, std::make_integer_sequence<int, (Rank > 0 ? Rank : 0)>>::type;

template <StaticShape S, int Which, StaticExtent E>
struct Replacing {
  template <int I>
  using Axis = std::conditional_t<I == (Which < 0 ? Which + S::rank : Which), E, At<S, I>>;
};
template <StaticShape S, int Axis, StaticExtent E>
using WithExtent = ShapeFrom<Replacing<S, Axis, E>, S::rank>;

template <StaticShape A, StaticShape B>
struct Broadcasting {
  static constexpr int rank = A::rank > B::rank ? A::rank : B::rank;
  template <int I>
  using Axis = std::conditional_t<At<A, I - rank>::fingerprint == 1, At<B, I - rank>, At<A, I - rank>>;
};
template <StaticShape A, StaticShape B>
using BroadcastShape = ShapeFrom<Broadcasting<A, B>, Broadcasting<A, B>::rank>;

template <StaticShape From, StaticShape To>
inline constexpr bool broadcasts_to = [] {
  if (From::rank > To::rank) return false;
  for (int i = 1; i <= From::rank; ++i) {
    const std::uint64_t from = From::fingerprints[From::rank - i];
    if (from != 1 && from != To::fingerprints[To::rank - i]) return false;
  }
  return true;
}();

/// Whether the axes, negative ones counted from the end, exist and differ.
template <int Rank, int... Axes>
inline constexpr bool distinct_axes = [] {
  std::array<bool, Rank + 1> seen{};
  for (const int axis : std::array<int, sizeof...(Axes)>{Axes...}) {
    if (axis < -Rank || axis >= Rank || std::exchange(seen[axis < 0 ? axis + Rank : axis], true)) return false;
  }
  return true;
}();

template <StaticShape S, int... Axes>
struct Dropping {
  static constexpr int source(int kept) {
    for (int axis = 0; axis < S::rank; ++axis) {
      if (((Axes != axis && Axes + S::rank != axis) && ...) && kept-- == 0) return axis;
    }
    return 0;
  }
  template <int I>
  using Axis = At<S, source(I)>;
};
/// With no axes named, all are dropped.
template <StaticShape S, int... Axes>
using WithoutAxes = ShapeFrom<Dropping<S, Axes...>, sizeof...(Axes) == 0 ? 0 : S::rank - int{sizeof...(Axes)}>;

}  // namespace detail
}  // namespace tsched

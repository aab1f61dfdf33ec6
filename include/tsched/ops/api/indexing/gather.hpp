#pragma once

// Indices have any integer type. One that is out of range, as a negative one is, raises a fault.

#include <concepts>
#include <tuple>
#include <type_traits>

#include "tsched/graph/api.hpp"

namespace tsched {
namespace detail {

template <StaticShape First, StaticShape... Rest>
struct CommonShape {
  using type = First;
};
template <StaticShape First, StaticShape Second, StaticShape... Rest>
struct CommonShape<First, Second, Rest...> : CommonShape<BroadcastShape<First, Second>, Rest...> {};

/// The shape of what index tensors pick from the axes of S that start at `First`.
template <StaticShape S, int First, TypedTensor... Indices>
struct Picking {
  using Common = typename CommonShape<typename Indices::shape_type...>::type;
  static constexpr int first = First < 0 ? First + S::rank : First;
  static constexpr int count = sizeof...(Indices);
  static_assert(first >= 0 && first + count <= S::rank, "index: the tensor has too few axes");
  static_assert((Integer<typename Indices::element_type> && ...), "index: the indices must be integers");
  static_assert((broadcasts_to<typename Indices::shape_type, Common> && ...), "index: the indices do not broadcast");

  static constexpr int rank = S::rank - count + Common::rank;
  template <int I>
  using Axis = std::conditional_t<(I >= first && I < first + Common::rank), At<Common, I - first>,
                                  At<S, (I < first ? I : I - Common::rank + count)>>;
};
template <StaticShape S, int First, TypedTensor... Indices>
using Picked = ShapeFrom<Picking<S, First, Indices...>, Picking<S, First, Indices...>::rank>;

template <int Axis, StaticShape S, Element I, StaticShape Places>
constexpr void check_gather() {
  static_assert(distinct_axes<S::rank, Axis>, "gather or scatter: the tensor has no such axis");
  static_assert(Integer<I> && Places::rank == S::rank,
                "gather or scatter: the indices must be integers, with as many axes as the tensor");
}

template <Element T, StaticShape To, TypedTensor X>
constexpr void check_scattered() {
  static_assert(std::same_as<T, typename X::element_type> && broadcasts_to<typename X::shape_type, To>,
                "scatter: the values must have the tensor's element type, and broadcast to what the indices pick");
}

template <TypedTensor... Indices>
[[nodiscard]] Values erased_indices(const std::tuple<Indices...>& indices) {
  return std::apply([](const Indices&... each) { return Values{Value(each)...}; }, indices);
}

}  // namespace detail

/// Along axis 1, `result[i][j] = x[i][indices[i][j]]`. The indices have as many axes as x, and give the shape.
TSCHED_API Value gather(Value x, int axis, Value indices, Site site = Site::current());

/// x with `x[i][indices[i][j]] = values[i][j]`, along axis 1. Of several values for one element, the last stays.
TSCHED_API Value scatter(Value x, int axis, Value indices, Value values, Site site = Site::current());

/// x with `x[i][indices[i][j]] += values[i][j]`, along axis 1.
TSCHED_API Value scatter_add(Value x, int axis, Value indices, Value values, Site site = Site::current());

/// NumPy's `x[i, j]`, or from axis 1 on `x[:, i, j]`. The indices broadcast together, and their shape takes the place
/// of the axes that they index.
TSCHED_API Value index(Value x, const Values& indices, int first_axis = 0, Site site = Site::current());

/// x with `x[i, j] = values`. Of several values for one element, the last stays.
TSCHED_API Value index_put(Value x, const Values& indices, Value values, int first_axis = 0,
                           Site site = Site::current());

/// x with `x[i, j] += values`, where every value counts.
TSCHED_API Value index_add(Value x, const Values& indices, Value values, int first_axis = 0,
                           Site site = Site::current());

template <int Axis, Element T, StaticShape S, Element I, StaticShape Places>
auto gather(const Tensor<T, S>& x, const Tensor<I, Places>& indices, Site site = Site::current()) {
  detail::check_gather<Axis, S, I, Places>();
  return Tensor<T, Places>(gather(Value(x), Axis, Value(indices), site));
}

template <int Axis, Element T, StaticShape S, Element I, StaticShape Places, TypedTensor X>
auto scatter(const Tensor<T, S>& x, const Tensor<I, Places>& indices, const X& values, Site site = Site::current()) {
  detail::check_gather<Axis, S, I, Places>();
  detail::check_scattered<T, Places, X>();
  return Tensor<T, S>(scatter(Value(x), Axis, Value(indices), Value(values), site));
}

template <int Axis, Element T, StaticShape S, Element I, StaticShape Places, TypedTensor X>
auto scatter_add(const Tensor<T, S>& x, const Tensor<I, Places>& indices, const X& values,
                 Site site = Site::current()) {
  detail::check_gather<Axis, S, I, Places>();
  detail::check_scattered<T, Places, X>();
  return Tensor<T, S>(scatter_add(Value(x), Axis, Value(indices), Value(values), site));
}

// The typed forms take `std::tuple(i, j)`.

template <int FirstAxis = 0, Element T, StaticShape S, TypedTensor... Indices>
auto index(const Tensor<T, S>& x, const std::tuple<Indices...>& indices, Site site = Site::current()) {
  using Result = Tensor<T, detail::Picked<S, FirstAxis, Indices...>>;
  return Result(index(Value(x), detail::erased_indices(indices), FirstAxis, site));
}

template <int FirstAxis = 0, Element T, StaticShape S, TypedTensor... Indices, TypedTensor X>
auto index_put(const Tensor<T, S>& x, const std::tuple<Indices...>& indices, const X& values,
               Site site = Site::current()) {
  detail::check_scattered<T, detail::Picked<S, FirstAxis, Indices...>, X>();
  return Tensor<T, S>(index_put(Value(x), detail::erased_indices(indices), Value(values), FirstAxis, site));
}

template <int FirstAxis = 0, Element T, StaticShape S, TypedTensor... Indices, TypedTensor X>
auto index_add(const Tensor<T, S>& x, const std::tuple<Indices...>& indices, const X& values,
               Site site = Site::current()) {
  detail::check_scattered<T, detail::Picked<S, FirstAxis, Indices...>, X>();
  return Tensor<T, S>(index_add(Value(x), detail::erased_indices(indices), Value(values), FirstAxis, site));
}

}  // namespace tsched

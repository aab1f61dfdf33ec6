#pragma once

// Equal elements keep their order. NaNs are equal, and larger than infinity.

#include <cstdint>

#include "tsched/graph/api.hpp"

namespace tsched {

struct SortOptions {
  bool descending = false;
};

struct TopkOptions {
  bool largest = true;
};

/// Elements in order, and the i32 places along the axis that they came from.
template <TensorLike X = Value, TensorLike I = Value>
struct Sorted {
  X values;
  I indices;
};

namespace detail {

template <Element T, StaticShape S>
[[nodiscard]] Sorted<Tensor<T, S>, Tensor<std::int32_t, S>> sorted_as(const Sorted<>& erased) {
  return {Tensor<T, S>(erased.values), Tensor<std::int32_t, S>(erased.indices)};
}

}  // namespace detail

TSCHED_API Sorted<> sort(Value x, int axis, const SortOptions& options = {}, Site site = Site::current());

/// The k largest elements along an axis, the largest first.
TSCHED_API Sorted<> topk(Value x, Extent k, int axis, const TopkOptions& options = {}, Site site = Site::current());

template <int Axis = -1, Element T, StaticShape S>
auto sort(const Tensor<T, S>& x, const SortOptions& options = {}, Site site = Site::current()) {
  static_assert(detail::distinct_axes<S::rank, Axis>, "sort: the tensor has no such axis");
  return detail::sorted_as<T, S>(sort(Value(x), Axis, options, site));
}

template <auto K, int Axis = -1, Element T, StaticShape S>
auto topk(const Tensor<T, S>& x, const TopkOptions& options = {}, Site site = Site::current()) {
  using Kept = typename detail::Lift<K>::type;
  using Whole = detail::At<S, Axis>;
  static_assert(detail::distinct_axes<S::rank, Axis>, "topk: the tensor has no such axis");
  static_assert(!Whole::fixed || detail::fixed_value<Kept> <= detail::fixed_value<Whole>,
                "topk: the axis has fewer than k elements");
  return detail::sorted_as<T, detail::WithExtent<S, Axis, Kept>>(topk(Value(x), Kept::erase(), Axis, options, site));
}

}  // namespace tsched

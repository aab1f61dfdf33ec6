#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "tsched/graph/api.hpp"

namespace tsched {

/// Each element plus all before it along an axis. Booleans and integers of 8 or 16 bits give i64, and a sum that i32
/// elements cannot hold is an error, as from `fail_if`.
TSCHED_API Value cumsum(Value x, int axis, Site site = Site::current());

template <int Axis = -1, Element T, StaticShape S>
auto cumsum(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(detail::distinct_axes<S::rank, Axis>, "cumsum: the tensor has no such axis");
  using Total = std::conditional_t<Real<T> || std::same_as<T, std::int32_t>, T, std::int64_t>;
  return Tensor<Total, S>(cumsum(Value(x), Axis, site));
}

}  // namespace tsched

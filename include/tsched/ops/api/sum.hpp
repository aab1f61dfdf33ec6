#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "tsched/ops/api/reduce.hpp"

namespace tsched {

/// Drops the axes named, or all if none is. Reals are added in f32 or f64, and integers in i64. Those of 8 or 16 bits
/// give i64, and a total that i32 elements cannot hold is an error, as from `fail_if`.
TSCHED_API Value sum(Value x, const std::vector<int>& axes, Site site = Site::current());

template <int... Axes, Element T, StaticShape S>
auto sum(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(!std::same_as<T, bool>, "sum: cast bool elements to a number first");
  using Total = std::conditional_t<Integer<T> && sizeof(T) < sizeof(std::int32_t), std::int64_t, T>;
  return detail::Reduced<Total, S, Axes...>(sum(Value(x), {Axes...}, site));
}

}  // namespace tsched

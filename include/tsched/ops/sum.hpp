#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "tsched/ops/check.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched {

/// Drops the axes named, or all if none is. Reals are added in f32, and integers in i64. Those of 8 or 16 bits give
/// i64, and a total that i32 elements cannot hold is an error, as from `fail_if`.
inline Value sum(Value x, const std::vector<int>& axes, Site site = Site::current()) {
  using namespace detail;
  if (is_logical(x.dtype())) reject("sum", x, site, "cast ", x.type(), " to a number first");
  const Axes sorted = reduced_axes("sum", x, axes, site);
  const Value terms = is_integer(x.dtype()) ? cast(x, DType::i64, site) : x;
  const Value total = drop_axes(sum_keeping(terms, sorted, site), sorted, site);
  if (x.dtype() != DType::i32) return total;
  fail_if(maximum(less(total, INT32_MIN, site), less(INT32_MAX, total, site), site),
          "sum: i32 cannot hold the total; cast the tensor to i64", site);
  return cast(total, DType::i32, site);
}

template <int... Axes, Element T, StaticShape S>
auto sum(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(!std::same_as<T, bool>, "sum: cast bool elements to a number first");
  using Total = std::conditional_t<Integer<T> && sizeof(T) < sizeof(std::int32_t), std::int64_t, T>;
  return detail::Reduced<Total, S, Axes...>(sum(Value(x), {Axes...}, site));
}

}  // namespace tsched

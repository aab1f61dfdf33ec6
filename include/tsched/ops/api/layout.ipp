#pragma once

#include <algorithm>
#include <utility>

#include "tsched/ops/api/layout.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/ops/strides.hpp"

namespace tsched {
namespace detail {

[[nodiscard]] inline Extent slice_bound(Extent bound, Extent whole) {
  if (bound == to_end) return whole;
  return bound.is_constant() && bound.value() < 0 ? whole + bound : bound;
}

TSCHED_API Extent slice_length(Extent whole, Extent begin, Extent end, std::int64_t step) {
  return (slice_bound(end, whole) - slice_bound(begin, whole) - 1) / step + 1;
}

}  // namespace detail

TSCHED_API Value transpose(Value x, const std::vector<int>& order, Site site) {
  const Dims from = x.shape();
  detail::Axes axes = order;
  for (int& axis : axes) axis += axis < 0 ? x.rank() : 0;
  if (!detail::is_permutation(axes, from.size())) {
    detail::reject("transpose", x, site, "[", detail::join(order), "] does not reorder the axes of ", x.type());
  }
  if (std::ranges::is_sorted(axes)) return x;
  TensorType result{x.dtype()};
  for (const int axis : axes) result.shape.push_back(from[axis]);
  return detail::emit(detail::Transpose{axes}, {x}, result, site);
}

TSCHED_API Value slice(Value x, int axis, Extent begin, Extent end, Site site) {
  axis = detail::checked_axes("slice", x, {axis}, site)[0];
  TensorType result = x.type();
  const Extent whole = result.shape[axis];
  const Extent first = detail::slice_bound(begin, whole);
  const Extent last = detail::slice_bound(end, whole);
  const auto is_below = [](Extent a, std::int64_t b) { return a.is_constant() && a.value() < b; };
  if (is_below(first, 0) || is_below(last, 1) || is_below(last - first, 1) || is_below(whole - last, 0)) {
    detail::reject("slice", x, site, begin, " to ", end == to_end ? whole : end, " is no part of axis ", axis, " of ",
                   x.type());
  }
  result.shape[axis] = last - first;
  if (result.shape[axis] == whole && first == 0) return x;
  if (first.is_constant()) return detail::emit(detail::Slice{axis, first.value()}, {x}, result, site);
  return detail::emit(detail::Tail{axis}, {slice(x, axis, 0, last, site)}, result, site);
}

TSCHED_API Value slice(Value x, int axis, Extent begin, Extent end, std::int64_t step, Site site) {
  axis = detail::checked_axes("slice", x, {axis}, site)[0];
  if (step < 1) detail::reject("slice", x, site, "the step is ", step, ", but must be positive; flip reverses an axis");
  const Value part = slice(x, axis, begin, end, site);
  TensorType result = x.type();
  result.shape[axis] = detail::slice_length(result.shape[axis], begin, end, step);
  return result == part.type() ? part : detail::emit(detail::Stride{axis, step}, {part}, result, site);
}

TSCHED_API Value roll(Value x, int axis, std::int64_t shift, Site site) {
  return detail::emit(detail::Roll{detail::checked_axes("roll", x, {axis}, site)[0], shift}, {x}, x.type(), site);
}

TSCHED_API Value flip(Value x, int axis, Site site) {
  return detail::emit(detail::Flip{detail::checked_axes("flip", x, {axis}, site)[0]}, {x}, x.type(), site);
}

TSCHED_API Value pad(Value x, int axis, std::int64_t before, std::int64_t after, Site site) {
  axis = detail::checked_axes("pad", x, {axis}, site)[0];
  if (before < 0 || after < 0) detail::reject("pad", x, site, "cannot add ", before, " and ", after, " zeros");
  if (before == 0 && after == 0) return x;
  TensorType result = x.type();
  result.shape[axis] = result.shape[axis] + before + after;
  return detail::emit(detail::Pad{axis, before}, {x}, result, site);
}

TSCHED_API Value concat(const Values& parts, int axis, Site site) {
  if (parts.empty()) detail::fail("concat at ", site, ": there is nothing to join");
  axis = detail::checked_axes("concat", parts[0], {axis}, site)[0];
  TensorType result = parts[0].type();
  for (std::size_t i = 1; i < parts.size(); ++i) {
    TensorType part = parts[i].type();
    const Extent length = part.rank() == result.rank() ? std::exchange(part.shape[axis], result.shape[axis]) : 0;
    if (part != result) {
      detail::reject("concat", parts[0], site, parts[0].type(), " and ", parts[i].type(), " differ beyond axis ", axis);
    }
    result.shape[axis] = result.shape[axis] + length;
  }
  return parts.size() == 1 ? parts[0] : detail::emit(detail::Concat{axis}, parts, result, site);
}

}  // namespace tsched

#pragma once

#include <algorithm>
#include <utility>

#include "tsched/ops/api/layout.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched {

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

TSCHED_API Value slice(Value x, int axis, std::int64_t begin, std::int64_t end, Site site) {
  axis = detail::checked_axes("slice", x, {axis}, site)[0];
  TensorType result = x.type();
  Extent& extent = result.shape[axis];
  if (begin < 0 || end <= begin || (extent.is_constant() && end > extent.value())) {
    detail::reject("slice", x, site, begin, " to ", end, " is no part of axis ", axis, " of ", x.type());
  }
  if (begin == 0 && extent == end) return x;
  extent = end - begin;
  return detail::emit(detail::Slice{axis, begin}, {x}, result, site);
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

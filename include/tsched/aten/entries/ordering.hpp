#pragma once

// Ops that compare elements with each other.

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/indexing/gather.hpp"
#include "tsched/ops/api/indexing/sort.hpp"
#include "tsched/ops/api/reduce.hpp"
#include "tsched/ops/api/rounding.hpp"

namespace tsched::detail::entries {

inline Values sort_entry(Call& c) {
  c.ignore({"stable"});
  const Value x = at_least_1d(c.tensor());
  const auto [values, indices] = sort(x, c.axis("dim", x.rank(), -1), {.descending = c.flag("descending", false)});
  return {as_result(c, values), as_result(c, indices)};
}

inline Values topk_entry(Call& c) {
  c.ignore({"sorted"});
  const Value x = at_least_1d(c.tensor());
  const auto [values, indices] =
      topk(x, c.extent("k"), c.axis("dim", x.rank(), -1), {.largest = c.flag("largest", true)});
  return {as_result(c, values), as_result(c, indices)};
}

/// How many of the sorted values lie before each element of x. Both have their elements along the last axis.
[[nodiscard]] inline Value rank_among(Call& c, Value x, Value sorted) {
  c.ignore({"out_int32"});
  if (c.has("sorter")) sorted = gather(sorted, sorted.rank() - 1, c.tensor("sorter"));
  const Value column = unsqueezed(cast(x, DType::f64), x.rank());
  const Value row = unsqueezed(cast(sorted, DType::f64), sorted.rank() - 1);
  const bool right = c.flag("right", false) || c.text("side", "left") == "right";
  return as_result(c, sum(cast(logical_not(right ? column < row : column <= row), DType::i64), {-1}));
}

inline Value histc_entry(Call& c) {
  const std::int64_t bins = c.integer("bins", 100);
  const Value x = flat(wide(c));
  const bool has_range = c.number("min", 0) != c.number("max", 0);
  if (c.number("min", 0) > c.number("max", 0)) fail("its minimum is above its maximum");
  Value low = has_range ? full(c.graph(), {x.dtype()}, c.number("min", 0)) : min(x, {});
  Value high = has_range ? full(c.graph(), {x.dtype()}, c.number("max", 0)) : max(x, {});
  const Value room = cast(tsched::equal(low, high), x.dtype());
  low = low - room;
  high = high + room;
  const Value inside = logical_and(x >= low, x <= high);
  const Value bin = minimum(cast(where(inside, (x - low) * bins / (high - low), 0), DType::i64), bins - 1);
  return scatter_add(full(c.graph(), {DType::i32, {bins}}, 0), 0, bin, cast(inside, DType::i32));
}

/// The element that has this place in the order along an axis, and its index. The place may differ by row.
[[nodiscard]] inline Values ranked(Call& c, Value x, int axis, Value place) {
  c.ignore({"keepdim"});
  const Value chosen = picked(sort(x, axis).indices, axis, place);
  return {as_result(c, picked(x, axis, chosen)), as_result(c, chosen)};
}

/// The lower of two in the middle. NaNs come last in the order, and unless they are skipped the first is the median.
[[nodiscard]] inline Values median_of(Call& c, bool skips_nans) {
  const Value x = c.has("dim") ? at_least_1d(c.tensor()) : flat(c.tensor());
  const int axis = c.axis("dim", x.rank(), 0);
  const Value count = unsqueezed(sum(cast(logical_not(is_nan(x)), DType::i64), {axis}), axis);
  const Value middle = floor_divide(maximum(count - 1, 0), 2);
  const Value has_nan = count < extent_value(c.graph(), x.shape()[axis], DType::i64);
  Values found = ranked(c, x, axis, skips_nans ? middle : where(has_nan, count, middle));
  if (c.has("dim")) return found;
  if (!is_real(x.dtype())) return {found[0]};
  // The median of all shares its gradient among the elements that equal it.
  const Value ties = tsched::equal(x, found[0]);
  const Value shares = sum(where(ties, gradient_only(x), 0), {}) / maximum(sum(cast(ties, x.dtype()), {}), 1);
  return {stop_gradient(found[0]) + shares};
}

/// The last largest or least element so far, and its index. A NaN beats all.
[[nodiscard]] inline Values running_extreme(Call& c, bool largest) {
  const Value x = at_least_1d(c.tensor());
  const int axis = c.axis("dim", x.rank());
  const Value keys = is_real(x.dtype()) ? stop_gradient(x) : cast(x, DType::i64);
  const auto later = [](Value a, Value b) { return maximum(a, b); };
  const Value best = running(keys, axis, [&](Value a, Value b) { return largest ? maximum(a, b) : minimum(a, b); });
  const Value chosen =
      running(where(logical_or(tsched::equal(keys, best), is_nan(keys)), places(x, axis), 0), axis, later);
  return {as_result(c, gather(x, axis, chosen)), as_result(c, chosen)};
}

inline void add_ordering(Table& table) {
  // clang-format off
  add_rows(table, {
    {"sort", sort_entry},
    {"argsort", [](Call& c) { return sort_entry(c)[1]; }},
    {"topk", topk_entry},
    {"bucketize.Tensor", [](Call& c) { return rank_among(c, flat(c.tensor()), c.tensor("boundaries")); }},
    {"searchsorted.Tensor", [](Call& c) {
      return rank_among(c, at_least_1d(c.tensor()), c.tensor("sorted_sequence"));
    }},
    {"histc", histc_entry},
    {"msort", [](Call& c) { return as_result(c, sort(at_least_1d(c.tensor()), 0).values); }},
    {"kthvalue", [](Call& c) {
      const Value x = at_least_1d(c.tensor());
      return ranked(c, x, c.axis("dim", x.rank(), -1), c.operand("k", DType::i64) - 1);
    }},
    {"median", [](Call& c) { return median_of(c, false); }},
    {"nanmedian", [](Call& c) { return median_of(c, true); }},
    {"cummax", [](Call& c) { return running_extreme(c, true); }},
    {"cummin", [](Call& c) { return running_extreme(c, false); }},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries

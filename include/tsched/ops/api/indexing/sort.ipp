#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "tsched/ops/api/indexing/sort.hpp"
#include "tsched/ops/indexing/lookup.hpp"
#include "tsched/ops/indexing/named_op.hpp"

namespace tsched {
namespace detail {

/// `ArgSort` along any axis.
struct Order {
  static constexpr std::string_view name = "order";
  int axis = 0;
  bool descending = false;

  bool operator==(const Order&) const = default;
  [[nodiscard]] Values decompose(const Call& call) const {
    const Value x = call.inputs[0];
    const auto [outer, length, inner] = AroundAxis(x.type().sizes(), axis);
    const std::int64_t kept = call.results[0].sizes()[axis];
    if (kept > length) fail("axis ", axis, " of ", x.type(), " has fewer than ", kept, " elements");
    require_few_places(length, "elements along the axis");
    const Value rows = reshape(transpose(reshape(x, {outer, length, inner}), {0, 2, 1}), {outer * inner, length});
    const Value order = emit(ArgSort{descending}, {rows}, {DType::i32, {outer * inner, kept}});
    return {reshape(transpose(reshape(order, {outer, inner, kept}), {0, 2, 1}), call.results[0].shape)};
  }
};

[[nodiscard]] inline Sorted<> first_in_order(std::string_view op, Value x, Extent count, Order order, Site site) {
  const Inheriting parts = as_parts_of(op, x, site);
  Dims shape = x.shape();
  const Extent length = std::exchange(shape[order.axis], count);
  if (count.is_constant() && (count.value() < 1 || (length.is_constant() && count.value() > length.value())))
    reject(op, x, site, "cannot take ", count, " elements along axis ", order.axis, " of ", x.type());
  const Value indices = emit(order, {x}, {DType::i32, shape});
  return {emit(Lookup{Addressing::along(order.axis, x.rank(), true)}, {x, indices}, {x.dtype(), shape}), indices};
}

}  // namespace detail

TSCHED_API Sorted<> sort(Value x, int axis, const SortOptions& options, Site site) {
  axis = detail::checked_axes("sort", x, {axis}, site)[0];
  return detail::first_in_order("sort", x, x.shape()[axis], {axis, options.descending}, site);
}

TSCHED_API Sorted<> topk(Value x, Extent k, int axis, const TopkOptions& options, Site site) {
  return detail::first_in_order("topk", x, k, {detail::checked_axes("topk", x, {axis}, site)[0], options.largest},
                                site);
}

}  // namespace tsched

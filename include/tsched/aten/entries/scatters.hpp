#pragma once

// Gathers and scatters along one axis.

#include <string_view>

#include "tsched/aten/entries/common.hpp"
#include "tsched/aten/entries/indexing.hpp"
#include "tsched/ops/api/indexing/gather.hpp"
#include "tsched/ops/api/indexing/sort.hpp"
#include "tsched/ops/api/rounding.hpp"

namespace tsched::detail::entries {

/// The operands of an op along one axis. Scalars count as vectors.
struct Along {
  Value x;
  int axis;
  Value indices;

  explicit Along(Call& c)
      : x(at_least_1d(given(c))), axis(c.axis("dim", x.rank())), indices(at_least_1d(c.tensor("index"))) {}

  /// The corner of the source that the indices cover.
  [[nodiscard]] Value source(Call& c) const {
    Value values = given(c, c.has("src") ? "src" : "value");
    for (int i = 0; i < values.rank(); ++i) values = narrowed(values, i, 0, indices.shape().at(i));
    return values;
  }
};

/// The largest of the values that go to each place, or the place's own element if none does. The last write stays, so
/// they are written in order.
[[nodiscard]] inline Value scattered_maximum(Value x, int axis, Value indices, Value values) {
  const auto [sorted, order] = sort(broadcast(values, indices.shape()), axis);
  return scatter(x, axis, gather(indices, axis, order), sorted);
}

/// x, with the values that go to each place reduced into it, and with its own element if `with_self`.
[[nodiscard]] inline Value scatter_reduced(Value x, int axis, Value indices, Value values, std::string_view how,
                                           bool with_self) {
  const auto total_of = [&](Value terms) {
    return scatter_add(full(x.graph(), {terms.dtype(), x.shape()}, 0), axis, indices, terms);
  };
  const Value arrivals = total_of(full(x.graph(), {DType::i32}, 1));
  const Value own = with_self ? x : where(arrivals > 0, 0, x);
  if (how == "add" || how == "sum") return scatter_add(own, axis, indices, values);
  if (how == "mean") {
    const Value total = scatter_add(own, axis, indices, values);
    const Value count = cast(maximum(arrivals + (with_self ? 1 : 0), 1), total.dtype());
    return is_real(total.dtype()) ? total / count : floor_divide(total, count);
  }
  if (how == "amin") {
    const auto reversed = [](Value each) { return is_real(each.dtype()) ? -each : -cast(each, DType::i64) - 1; };
    return reversed(scatter_reduced(reversed(x), axis, indices, reversed(values), "amax", with_self));
  }
  if (how != "amax") fail("the reduction '", how, "' is not supported");
  const Value arrived = scattered_maximum(x, axis, indices, values);
  const Value largest = with_self ? maximum(x, arrived) : arrived;
  if (!is_real(x.dtype())) return largest;
  // Ties share the gradient.
  const Value best = stop_gradient(largest);
  const Value wins = tsched::equal(values, gather(best, axis, indices));
  const Value stays = tsched::equal(x, best);
  const Value ties = maximum(total_of(cast(wins, DType::i32)) + cast(stays, DType::i32), 1);
  const Value shares = total_of(where(wins, gradient_only(values), 0)) + where(stays, gradient_only(own), 0);
  return best + shares / cast(ties, x.dtype());
}

inline Value scatter_entry(Call& c) {
  const Along at(c);
  if (!c.has("reduce")) return as_result(c, scatter(at.x, at.axis, at.indices, at.source(c)));
  return as_result(
      c, scatter_reduced(at.x, at.axis, at.indices, at.source(c), c.text("reduce"), c.flag("include_self", true)));
}

inline Value index_reduce_entry(Call& c) {
  const Along at(c);
  const Value source = at_least_1d(given(c, "source"));
  const Value indices = broadcast(along(at.indices, at.axis, at.x.rank()), source.shape());
  return as_result(c, scatter_reduced(at.x, at.axis, indices, source, c.text("reduce"), c.flag("include_self", true)));
}

/// Where windows overlap, several elements name one place. They are equal, and each gets its gradient.
inline Value unpool_entry(Call& c) {
  const auto axes = static_cast<int>(c.extents("output_size").size());
  c.ignore({"stride", "padding"});
  const Extent planes = count_of(extents_in(c.result().shape, 0, -axes));
  const auto rows = [&](Value x) { return reshape(x, {planes, count_of(extents_in(x.shape(), -axes, x.rank()))}); };
  const Value x = rows(given(c));
  const Value indices = rows(c.tensor("indices"));
  const Value placed = scatter(rows(full(c.graph(), c.result(), 0)), 1, indices, stop_gradient(x));
  return as_result(c, scatter_add(placed, 1, indices, gradient_only(x)));
}

inline void add_scatters(Table& table) {
  // clang-format off
  add_rows(table, {
    {"index_select", [](Call& c) {
      const Along at(c);
      return as_result(c, index(at.x, {at.indices}, at.axis));
    }},
    {"index_add", [](Call& c) {
      const Along at(c);
      return as_result(c, index_add(at.x, {at.indices}, given(c, "source") * c.number("alpha", 1), at.axis));
    }},
    {"index_copy", [](Call& c) {
      const Along at(c);
      return as_result(c, index_put(at.x, {at.indices}, given(c, "source"), at.axis));
    }},
    {"index_fill", [](Call& c) {
      const Along at(c);
      return as_result(c, index_put(at.x, {wrapped(at.indices, at.x.shape()[at.axis])}, given(c, "value"), at.axis));
    }},
    {"gather", [](Call& c) {
      c.ignore({"sparse_grad"});
      const Along at(c);
      return as_result(c, gather(at.x, at.axis, at.indices));
    }},
    {"scatter scatter_reduce", scatter_entry},
    {"scatter_add", [](Call& c) {
      const Along at(c);
      return as_result(c, scatter_add(at.x, at.axis, at.indices, at.source(c)));
    }},
    {"index_reduce", index_reduce_entry},
    {"max_unpool2d max_unpool3d", unpool_entry},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries

#pragma once

// Ops whose positions are data.

#include <utility>

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/embedding.hpp"
#include "tsched/ops/api/indexing/cumsum.hpp"
#include "tsched/ops/api/indexing/gather.hpp"
#include "tsched/ops/api/indexing/sort.hpp"
#include "tsched/ops/api/reduce.hpp"
#include "tsched/ops/api/rounding.hpp"

namespace tsched::detail::entries {

[[nodiscard]] inline Value wrapped(Value indices, Extent extent) {
  indices = cast(indices, DType::i64);
  return where(indices < 0, indices + extent_value(indices.graph(), extent, DType::i64), indices);
}

[[nodiscard]] inline bool is_mask(Value x) { return x && (x.dtype() == DType::boolean || x.dtype() == DType::u8); }

/// `x[indices]`, with the indexed axes side by side. If they were apart, `order` brings them to the front.
struct Subscript {
  std::vector<int> order;
  Values indices;
  int first = 0;

  Subscript(Value x, const Values& given_indices) : order(axes_from(0, x.rank())) {
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(given_indices); ++axis) {
      if (!given_indices[axis]) continue;
      if (is_mask(given_indices[axis])) fail("a mask as an index gives a shape that depends on data; use torch.where");
      axes.push_back(axis);
      indices.push_back(wrapped(given_indices[axis], x.shape().at(axis)));
    }
    if (axes == axes_from(axes.at(0), axes.back() + 1)) {
      first = axes[0];
    } else {
      std::erase_if(order, [&](int axis) { return std::ranges::count(axes, axis) != 0; });
      order.insert(order.begin(), axes.begin(), axes.end());
    }
  }
};

inline Value index_entry(Call& c) {
  const Subscript at(c.tensor(), c.tensors("indices"));
  return index(transpose(c.tensor(), at.order), at.indices, at.first);
}

inline Value index_put_entry(Call& c) {
  const Value x = given(c);
  const Values indices = c.tensors("indices");
  const bool adds = c.flag("accumulate", false);
  Value values = given(c, "values");
  while (values.rank() > 0 && values.shape()[0] == 1) values = regrouped(values, 0, {});
  const auto is_given = [](Value each) { return static_cast<bool>(each); };
  if (std::ranges::count_if(indices, is_given) == 1 && is_mask(indices.back())) {
    const int end = static_cast<int>(indices.size()) - 1 + indices.back().rank();
    const Value mask = along(cast(indices.back(), DType::boolean), end - 1, x.rank());
    if (values.rank() <= x.rank() - end) return where(mask, adds ? x + values : values, x);
  }
  const Subscript at(x, indices);
  const Value ordered = transpose(x, at.order);
  return transpose(
      adds ? index_add(ordered, at.indices, values, at.first) : index_put(ordered, at.indices, values, at.first),
      undoing(at.order));
}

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

  /// How many elements go to each place.
  [[nodiscard]] Value arrivals() const {
    return scatter_add(full(x.graph(), {DType::i32, x.shape()}, 0), axis, indices, full(x.graph(), {DType::i32}, 1));
  }
};

inline Value scatter_entry(Call& c) {
  const Along at(c);
  const std::string how = c.text("reduce", "");
  if (how.empty()) return as_result(c, scatter(at.x, at.axis, at.indices, at.source(c)));
  if (how != "add" && how != "sum" && how != "mean") fail("the reduction '", how, "' is not supported");
  const bool with_self = c.flag("include_self", true);
  const Value total =
      scatter_add(with_self ? at.x : where(at.arrivals() > 0, 0, at.x), at.axis, at.indices, at.source(c));
  if (how != "mean") return as_result(c, total);
  const Value count = cast(maximum(at.arrivals() + (with_self ? 1 : 0), 1), total.dtype());
  return as_result(c, is_real(total.dtype()) ? total / count : floor_divide(total, count));
}

inline Value take_along_entry(Call& c) {
  const Value x = c.has("dim") ? c.tensor() : flat(c.tensor());
  const Value indices = c.has("dim") ? c.tensor("indices") : flat(c.tensor("indices"));
  const int axis = c.axis("dim", x.rank(), 0);
  Dims shape = c.result().shape;
  shape.at(axis) = x.shape().at(axis);
  return gather(broadcast(x, shape), axis, broadcast(wrapped(indices, shape[axis]), c.result().shape));
}

inline Value masked_scatter_entry(Call& c) {
  const Value mask = flat(broadcast(truths(c, "mask"), c.result().shape));
  const Value taken = index(flat(given(c, "source")), {where(mask, cumsum(cast(mask, DType::i64), 0) - 1, 0)});
  return as_result(c, where(mask, taken, flat(broadcast(given(c), c.result().shape))));
}

inline Value embedding_entry(Call& c) {
  c.ignore({"sparse"});
  if (c.flag("scale_grad_by_freq", false)) fail("scale_grad_by_freq is not supported");
  EmbeddingOptions options;
  if (c.integer("padding_idx", -1) >= 0) options.padding_index = c.integer("padding_idx");
  return embedding_as(c.result().dtype, c.tensor("weight"), c.tensor("indices"), options, {});
}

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
  const Value column = unsqueezed(cast(x, DType::f64), x.rank());
  const Value row = unsqueezed(cast(sorted, DType::f64), sorted.rank() - 1);
  const bool right = c.flag("right", false) || c.text("side", "left") == "right";
  return as_result(c, sum(cast(logical_not(right ? column < row : column <= row), DType::i64), {-1}));
}

inline Value histc_entry(Call& c) {
  const std::int64_t bins = c.integer("bins", 100);
  const double low = c.number("min", 0);
  const double high = c.number("max", 0);
  if (!(low < high)) fail("it needs a minimum below its maximum");
  const Value x = flat(wide(c));
  const Value inside = logical_and(x >= low, x <= high);
  const Value bin = minimum(cast(where(inside, (x - low) * bins / (high - low), 0), DType::i64), bins - 1);
  return scatter_add(full(c.graph(), {DType::i32, {bins}}, 0), 0, bin, cast(inside, DType::i32));
}

inline void add_indexing(Table& table) {
  // clang-format off
  add_rows(table, {
    {"index _unsafe_index", index_entry},
    {"index_put _unsafe_index_put", index_put_entry},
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
    {"take_along_dim", take_along_entry},
    {"take", [](Call& c) { return index(flat(c.tensor()), {wrapped(c.tensor("index"), c.tensor().type().count())}); }},
    {"scatter scatter_reduce", scatter_entry},
    {"scatter_add", [](Call& c) {
      const Along at(c);
      return as_result(c, scatter_add(at.x, at.axis, at.indices, at.source(c)));
    }},
    {"masked_scatter", masked_scatter_entry},
    {"embedding", embedding_entry},
    {"sort", sort_entry},
    {"argsort", [](Call& c) { return sort_entry(c)[1]; }},
    {"topk", topk_entry},
    {"bucketize.Tensor", [](Call& c) { return rank_among(c, flat(c.tensor()), c.tensor("boundaries")); }},
    {"searchsorted.Tensor", [](Call& c) {
      return rank_among(c, at_least_1d(c.tensor()), c.tensor("sorted_sequence"));
    }},
    {"histc", histc_entry},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries

#pragma once

// Ops whose positions are data.

#include <utility>

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/embedding.hpp"
#include "tsched/ops/api/indexing/cumsum.hpp"
#include "tsched/ops/api/indexing/gather.hpp"

namespace tsched::detail::entries {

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

/// Which of the runs that start at `begins` each of `count` places is in.
[[nodiscard]] inline Value run_numbers(Value begins, Extent count) {
  Graph& graph = begins.graph();
  const Value starts = scatter_add(full(graph, {DType::i64, {count + 1}}, 0), 0, begins, full(graph, {DType::i64}, 1));
  return cumsum(narrowed(starts, 0, 0, count), 0) - 1;
}

/// With a count for each element, which `output_size` must add up to.
inline Value repeat_each_entry(Call& c) {
  c.ignore({"output_size"});
  const Value x = c.has("dim") ? at_least_1d(c.tensor()) : flat(c.tensor());
  const int axis = c.axis("dim", x.rank(), 0);
  const Extent total = c.result().shape.at(axis);
  const Value counts = broadcast(flat(c.operand("repeats", DType::i64)), {x.shape()[axis]});
  const Value is_wrong = not_equal(sum(counts, {}), extent_value(c.graph(), total, DType::i64));
  fail_if(logical_or(is_wrong, counts < 0), "repeat_interleave: the repeats do not add up to output_size");
  return index(x, {run_numbers(cumsum(counts, 0) - counts, total)}, axis);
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

/// A negative row is none.
[[nodiscard]] inline Value embedded(Call& c, std::int64_t padding_row) {
  c.ignore({"sparse"});
  const Value indices = c.tensor("indices");
  EmbeddingOptions options;
  if (padding_row >= 0) options.padding_index = padding_row;
  const Value rows = embedding_as(c.result().dtype, c.tensor("weight"), indices, options, {});
  if (!c.flag("scale_grad_by_freq", false)) return rows;
  const Value none = full(c.graph(), {DType::i32, {c.tensor("weight").shape().at(0)}}, 0);
  const Value uses = index(index_add(none, {indices}, full(c.graph(), {DType::i32}, 1)), {indices});
  return stop_gradient(rows) + gradient_only(rows) / cast(unsqueezed(uses, uses.rank()), rows.dtype());
}

/// Sums or means. The other three results are notes for PyTorch's own backward, and nothing may read them.
inline Values embedding_bag_entry(Call& c) {
  c.ignore({"include_last_offset"});
  const std::int64_t mode = c.integer("mode", 0);
  if (mode > 1 || c.flag("scale_grad_by_freq", false)) fail("the mode 'max' and scale_grad_by_freq are not supported");
  const Value indices = c.tensor("indices");
  std::int64_t padding_row = c.integer("padding_idx", -1);
  if (padding_row < 0 && c.has("padding_idx")) padding_row += known(c.tensor("weight").shape().at(0));
  const Extent bags = c.result().shape.at(0);
  const Value bag = run_numbers(c.tensor("offsets"), indices.type().count());
  const Value counts = logical_and(not_equal(indices, padding_row), bag < extent_value(c.graph(), bags, DType::i64));
  const auto totals = [&](Value rows) {
    const Value none = full(c.graph(), {rows.dtype(), {bags, rows.shape().at(1)}}, 0);
    return index_add(none, {where(counts, bag, 0)}, where(unsqueezed(counts, 1), rows, 0));
  };
  Value rows = cast(embedded(c, padding_row), working_type(c.result().dtype));
  if (c.has("per_sample_weights")) rows = rows * unsqueezed(wide(c, "per_sample_weights"), 1);
  Values results{totals(rows)};
  if (mode == 1) results[0] = results[0] / maximum(totals(unsqueezed(cast(counts, rows.dtype()), 1)), 1);
  for (std::size_t i = 1; i < c.results().size(); ++i) results.push_back(no_elements(c.graph(), c.result(i)));
  return results;
}

inline void add_indexing(Table& table) {
  // clang-format off
  add_rows(table, {
    {"index _unsafe_index", index_entry},
    {"index_put _unsafe_index_put", index_put_entry},
    {"take_along_dim", take_along_entry},
    {"take", [](Call& c) { return index(flat(c.tensor()), {wrapped(c.tensor("index"), c.tensor().type().count())}); }},
    {"masked_scatter", masked_scatter_entry},
    {"embedding", [](Call& c) { return embedded(c, c.integer("padding_idx", -1)); }},
    {"embedding_bag", embedding_bag_entry},
    {"repeat_interleave.self_Tensor", repeat_each_entry},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries

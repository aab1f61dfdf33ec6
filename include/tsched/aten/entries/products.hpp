#pragma once

#include "tsched/aten/entries/common.hpp"
#include "tsched/aten/entries/einsum.hpp"
#include "tsched/aten/entries/elements.hpp"
#include "tsched/aten/entries/views.hpp"
#include "tsched/ops/api/attention.hpp"
#include "tsched/ops/api/indexing/cumsum.hpp"
#include "tsched/ops/api/indexing/gather.hpp"
#include "tsched/ops/api/rounding.hpp"

namespace tsched::detail::entries {

[[nodiscard]] inline Value mirrored(Value x) { return transpose(x, swapping(x.rank(), x.rank() - 2, x.rank() - 1)); }

[[nodiscard]] inline Value with_batch(Value x, const Dims& batch, int own = 2) {
  return broadcast(x, chained({batch, extents_in(x.shape(), -own, x.rank())}));
}

/// `torch.matmul`, which takes vectors and broadcasts batches.
[[nodiscard]] inline Value any_product(Value a, Value b) {
  if (b.rank() == 1) {
    const Value column = multiplied(a, unsqueezed(b, 1));
    return regrouped(column, column.rank() - 1, {});
  }
  if (b.rank() == 2) return multiplied(a, b);
  if (a.rank() == 1) return regrouped(any_product(unsqueezed(a, 0), b), b.rank() - 2, {});
  const Dims batch = broadcast_shape(extents_in(a.shape(), 0, -2), extents_in(b.shape(), 0, -2));
  return multiplied(with_batch(a, batch), with_batch(b, batch));
}

/// With a beta of 0, not even a NaN of "self" counts.
[[nodiscard]] inline Value plus_self(Call& c, Value product) {
  product = scaled(product, c.number("alpha", 1));
  const Value addend = scaled(given(c), c.number("beta", 1));
  return c.number("beta", 1) == 0 ? product : product + addend;
}

[[nodiscard]] inline Value product_of(Call& c, std::string_view a, std::string_view b) {
  return any_product(given(c, a), given(c, b));
}

inline Value bilinear_entry(Call& c) {
  const Value weight = given(c, "weight");
  const Value right = given(c, "input2");
  const Value half = any_product(
      given(c, "input1"), reshape(moved(weight, 1, 0), {weight.shape()[1], weight.shape()[0] * weight.shape()[2]}));
  const int last = right.rank() - 1;
  const Value product =
      sum(regrouped(half, last, {weight.shape()[0], weight.shape()[2]}) * unsqueezed(right, last), {-1});
  return c.has("bias") ? product + given(c, "bias") : product;
}

inline Value inner_entry(Call& c) {
  const Value a = given(c);
  const Value b = given(c, "other");
  if (a.rank() == 0 || b.rank() == 0) return a * b;
  return as_result(c, any_product(a, mirrored(reshape(b, {count_of(extents_in(b.shape(), 0, -1)), b.shape().back()}))));
}

inline Value kron_entry(Call& c) {
  const auto spaced = [&](std::string_view name, bool is_outer) {
    Dims shape;
    for (const Extent each : broadcast_shape(Dims(c.result().rank(), 1), c.tensor(name).shape()))
      shape.insert(shape.end(), {is_outer ? each : 1, is_outer ? 1 : each});
    return reshape(given(c, name), shape);
  };
  return as_result(c, spaced("self", true) * spaced("other", false));
}

[[nodiscard]] inline Value cross_product(Call& c, int usual_axis) {
  const int axis = c.axis("dim", c.result().rank(), usual_axis);
  const auto turned = [&](std::string_view name, int by) {
    return concat({narrowed(given(c, name), axis, by, 3 - by), narrowed(given(c, name), axis, 0, by)}, axis);
  };
  return turned("self", 1) * turned("other", 2) - turned("self", 2) * turned("other", 1);
}

inline Value linear_entry(Call& c) {
  const Value product = any_product(given(c, "input"), mirrored(given(c, "weight")));
  return c.has("bias") ? product + given(c, "bias") : product;
}

inline Value tensordot_entry(Call& c) {
  const auto numbered = [](Value x, int first) {
    Labelled all{x, ""};
    for (int axis = 0; axis < x.rank(); ++axis) all.labels += static_cast<char>(first + axis);
    return all;
  };
  const Labelled a = numbered(given(c), 1);
  Labelled b = numbered(given(c, "other"), 1 + a.x.rank());
  const std::vector<int> left = axis_list(c, "dims_self", a.x.rank());
  const std::vector<int> right = axis_list(c, "dims_other", b.x.rank());
  std::string inner;
  for (std::size_t i = 0; i < left.size(); ++i) inner += b.labels.at(right.at(i)) = a.labels.at(left[i]);
  return as_result(c, contracted(a.simplified(), b.simplified(), labels_in(a.labels + b.labels, inner, false)).x);
}

inline Value attention_entry(Call& c) {
  c.ignore({"enable_gqa"});
  const Dims& shape = c.result().shape;
  // All axes before the heads become the batch. Heads must be a constant number, or they join it too.
  const bool has_heads = shape.size() > 2 && shape[shape.size() - 3].is_constant();
  const Dims batch = extents_in(shape, 0, has_heads ? -3 : -2);
  const auto folded = [&](Value x, bool stretches) {
    while (x.rank() < c.result().rank()) x = unsqueezed(x, 0);
    if (!has_heads) x = unsqueezed(x, x.rank() - 2);
    if (stretches || count_of(extents_in(x.shape(), 0, -3)) != 1) x = with_batch(x, batch, 3);
    return reshape(x, chained({{count_of(extents_in(x.shape(), 0, -3))}, extents_in(x.shape(), -3, x.rank())}));
  };
  const auto operand = [&](std::string_view name) { return moved(folded(given(c, name), true), 1, 2); };

  AttentionOptions options{.causal = c.flag("is_causal", false), .dropout = c.number("dropout_p", 0)};
  if (c.has("scale")) options.scale = c.number("scale");
  if (const Value mask = c.optional_tensor("attn_mask")) {
    if (mask.dtype() == DType::boolean) options.mask = folded(mask, false);
    if (mask.dtype() != DType::boolean)
      options.bias = folded(mask.dtype() == DType::f32 ? mask : given(c, "attn_mask"), false);
  }
  const Value query = operand("query");
  const Value key = operand("key");
  return as_result(c, moved(attention(query, key, operand("value"), options), 1, 2));
}

/// Runs of rows, each by its own matrix, as in a mixture of experts. `ends` says where each run ends, and rows after
/// the last give zeros. Each run is padded to whole blocks of the mean length, which at most doubles the work.
[[nodiscard]] inline Value grouped_product(Value rows, Value matrices, Value ends) {
  if (rows.rank() != 2 || matrices.rank() != 3 || ends.rank() != 1)
    fail("only a matrix by a batch of them, with offsets, is supported");
  Graph& graph = rows.graph();
  const Extent count = rows.shape()[0];
  const Extent groups = matrices.shape()[0];
  const Extent length = (count + groups - 1) / groups;
  const Extent blocks = groups * 2;
  const Value size = extent_value(graph, length, DType::i64);
  const auto group_at = [&](Value positions, Value limits) {
    const Value passed = sum(cast(unsqueezed(positions, 1) >= limits, DType::i64), {1});
    return minimum(passed, extent_value(graph, groups - 1, DType::i64));
  };

  ends = cast(ends, DType::i64);
  const Value begins = narrowed(pad(ends, 0, 1, 0), 0, 0, groups);
  const Value own_blocks = floor_divide(ends - begins + size - 1, size);
  const Value block_ends = cumsum(own_blocks, 0);
  // How far the padding moves each group's rows.
  const Value shifts = (block_ends - own_blocks) * size - begins;

  const Value owner = group_at(counting(graph, blocks), block_ends);
  const Value source =
      reshape(counting(graph, blocks * length), {blocks, length}) - unsqueezed(index(shifts, {owner}), 1);
  const Value is_row = source < unsqueezed(index(ends, {owner}), 1);
  const Value spread = where(unsqueezed(is_row, 2), index(rows, {where(is_row, source, 0)}), 0);
  const Value products = matmul(spread, index(matrices, {owner}));

  const Value row = counting(graph, count);
  const Value is_used = row < narrowed(ends, 0, groups - 1, 1);
  const Value place = where(is_used, row + index(shifts, {group_at(row, ends)}), 0);
  return where(unsqueezed(is_used, 1), index(reshape(products, {blocks * length, products.shape()[2]}), {place}), 0);
}

/// Doubles the blocks whose inverse is known, starting from the diagonal's elements.
[[nodiscard]] inline Value triangular_inverse(Value a, bool upper, bool unit) {
  const int last = a.rank() - 1;
  const std::int64_t order = known(a.shape().at(last));
  const Value column = counting(a.graph(), order);
  const Value row = unsqueezed(column, 1);
  const Value on_diagonal = tsched::equal(row, column);
  Value inverse = where(on_diagonal, unit ? filled(a, 1) : 1 / where(on_diagonal, a, 1), 0);
  for (std::int64_t size = 1; size < order; size *= 2) {
    const Value i = floor_divide(upper ? column : row, size);
    const Value j = floor_divide(upper ? row : column, size);
    const Value corners = where(logical_and(tsched::equal(i, j + 1), tsched::equal(remainder(j, 2), 0)), a, 0);
    inverse = inverse - matmul(inverse, matmul(corners, inverse));
  }
  return inverse;
}

inline void add_products(Table& table) {
  // clang-format off
  add_rows(table, {
    {"linear", linear_entry},
    {"matmul linalg_matmul vdot", [](Call& c) { return product_of(c, "self", "other"); }},
    {"mm.default bmm.default", [](Call& c) { return product_of(c, "self", "mat2"); }},
    {"mv", [](Call& c) { return product_of(c, "self", "vec"); }},
    {"dot", [](Call& c) { return product_of(c, "self", "tensor"); }},
    {"outer ger", [](Call& c) { return unsqueezed(given(c), 1) * given(c, "vec2"); }},
    {"addmm", [](Call& c) { return plus_self(c, product_of(c, "mat1", "mat2")); }},
    {"addmv", [](Call& c) { return plus_self(c, product_of(c, "mat", "vec")); }},
    {"baddbmm", [](Call& c) { return plus_self(c, product_of(c, "batch1", "batch2")); }},
    {"addbmm", [](Call& c) {
      return plus_self(c, cast(sum(product_of(c, "batch1", "batch2"), {0}), c.result().dtype));
    }},
    {"addr", [](Call& c) { return plus_self(c, unsqueezed(given(c, "vec1"), 1) * given(c, "vec2")); }},
    {"bilinear", bilinear_entry},
    {"inner", inner_entry},
    {"kron", kron_entry},
    {"linalg_vecdot", [](Call& c) {
      const Value terms = wide(c, "x") * wide(c, "y");
      return sum(terms, {c.axis("dim", terms.rank(), -1)});
    }},
    {"linalg_cross", [](Call& c) { return cross_product(c, -1); }},
    {"cross", [](Call& c) {
      const Dims shape = c.tensor().shape();
      const auto first = std::ranges::find_if(shape, [&](Extent each) { return c.has("dim") || known(each) == 3; });
      return cross_product(c, static_cast<int>(first - shape.begin()));
    }},
    {"trace", [](Call& c) {
      return sum(where(tsched::equal(places(c.tensor(), 0), places(c.tensor(), 1)), given(c), 0), {});
    }},
    {"einsum", einsum_entry},
    {"tensordot", tensordot_entry},
    {"scaled_dot_product_attention", attention_entry},
    {"_grouped_mm", [](Call& c) {
      c.ignore({"out_dtype"});
      return grouped_product(given(c), given(c, "mat2"), c.tensor("offs"));
    }},
    {"linalg_solve_triangular", [](Call& c) {
      const Value inverse = triangular_inverse(wide(c), c.flag("upper"), c.flag("unitriangular", false));
      return c.flag("left", true) ? any_product(inverse, wide(c, "B")) : any_product(wide(c, "B"), inverse);
    }},
  });
  // clang-format on
  // What transformers' mixtures of experts export where PyTorch's own op does not apply.
  table.add("transformers.grouped_mm_fallback",
            [](Call& c) { return grouped_product(given(c, "input"), given(c, "weight"), c.tensor("offs")); });
}

}  // namespace tsched::detail::entries

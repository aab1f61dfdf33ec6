#pragma once

// Ops whose results share their input's memory. An entry here keeps its input's element type, since the table also
// applies it to positions.

#include <utility>

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/indexing/dynamic_slice.hpp"
#include "tsched/ops/api/indexing/gather.hpp"

namespace tsched::detail::entries {

inline Value reshape_entry(Call& c) {
  c.ignore({"size", "shape", "sizes", "dim", "start_dim", "end_dim", "other"});
  return as_result(c, c.tensor());
}

inline Value reshaped_back(Call& c, std::size_t /*i*/, Value written) { return reshape(written, c.tensor().shape()); }

inline Value same_entry(Call& c) {
  c.ignore({"other", "copy"});
  return c.tensor();
}

inline Value expand_entry(Call& c) {
  c.ignore({"size", "other", "implicit"});
  return broadcast(c.tensor(), c.result().shape);
}

[[nodiscard]] inline std::vector<int> swapping(int rank, int a, int b) {
  std::vector<int> order = axes_from(0, rank);
  if (rank > 1) std::swap(order[a], order[b]);
  return order;
}

inline std::vector<int> permute_order(Call& c, int rank) { return axis_list(c, "dims", rank); }
inline std::vector<int> transpose_order(Call& c, int rank) {
  return swapping(rank, c.axis(c.has("dim0") ? "dim0" : "axis0", rank), c.axis(c.has("dim1") ? "dim1" : "axis1", rank));
}
inline std::vector<int> matrix_order(Call& /*c*/, int rank) { return swapping(rank, rank - 2, rank - 1); }
inline std::vector<int> reversed_order(Call& /*c*/, int rank) {
  const std::vector<int> order = axes_from(0, rank);
  return {order.rbegin(), order.rend()};
}
inline std::vector<int> movedim_order(Call& c, int rank) {
  if (rank == 0) c.ignore({"source", "destination"});
  if (rank == 0) return {};
  const std::vector<int> from = axis_list(c, "source", rank);
  const std::vector<int> to = axis_list(c, "destination", rank);
  std::vector<int> order(rank, -1);
  for (std::size_t i = 0; i < from.size(); ++i) order[to.at(i)] = from[i];
  for (int axis = 0; axis < rank; ++axis) {
    const auto open = std::ranges::find(order, -1);
    if (open != order.end() && std::ranges::count(from, axis) == 0) *open = axis;
  }
  return order;
}

template <std::vector<int> (*Order)(Call&, int)>
[[nodiscard]] Row permuting(std::string_view names) {
  return {names, [](Call& c) { return transpose(c.tensor(), Order(c, c.tensor().rank())); }, Aliasing::view,
          [](Call& c, std::size_t, Value written) { return transpose(written, undoing(Order(c, written.rank()))); }};
}

/// Some elements along one axis.
struct Run {
  int axis;
  Extent begin;
  Extent count;
  std::int64_t step = 1;

  [[nodiscard]] Value of(Value x) const { return narrowed(x, axis, begin, count, step); }

  /// x with these elements replaced.
  [[nodiscard]] Value replaced(Value x, Value part) const {
    part = reshape(part, of(x).shape());
    if (step != 1) {
      const Value positions = counting(x.graph(), count) * step + extent_value(x.graph(), begin, DType::i64);
      return index_put(x, {positions}, part, axis);
    }
    const Extent end = begin + count;
    return joined({narrowed(x, axis, 0, known(begin)), part, narrowed(x, axis, end, known(x.shape()[axis] - end))},
                  axis);
  }
};

/// A position as Python takes it. The sign of one that is symbolic is not known yet.
[[nodiscard]] inline Extent from_front(Extent position, Extent extent) {
  if (!position.is_constant()) return position % extent;
  if (position.value() >= 0) return position;
  return extent.is_constant() ? std::max<std::int64_t>(extent.value() + position.value(), 0) : extent + position;
}

[[nodiscard]] inline Run slice_run(Call& c, const Dims& part) {
  c.ignore({"end", "length"});
  const int axis = c.axis("dim", c.tensor().rank(), 0);
  return {axis, from_front(c.extent("start", 0), c.tensor().shape().at(axis)), part.at(axis), c.integer("step", 1)};
}

[[nodiscard]] inline Run select_run(Call& c) {
  const int axis = c.axis("dim", c.tensor().rank());
  return {axis, from_front(c.extent("index"), c.tensor().shape().at(axis)), 1};
}

/// The parts of `split`, `chunk` and `unbind`.
[[nodiscard]] inline std::vector<Run> split_runs(Call& c) {
  c.ignore({"split_size", "split_sizes", "chunks", "sections", "indices"});
  const Dims whole = c.tensor().shape();
  const int axis = c.axis("dim", c.tensor().rank(), 0);
  std::vector<Run> runs;
  Extent begin = 0;
  for (const TensorType& part : c.results()) {
    runs.push_back({axis, begin, part.shape.size() == whole.size() ? part.shape.at(axis) : 1});
    begin = begin + runs.back().count;
  }
  if (begin != whole.at(axis)) fail("its parts must follow each other and cover the axis");
  return runs;
}

inline Values split_entry(Call& c) {
  Values parts;
  for (const Run& run : split_runs(c)) parts.push_back(as_result(c, run.of(c.tensor()), parts.size()));
  return parts;
}

/// An axis becomes two: the windows along it, and the taps of each.
[[nodiscard]] inline Value windows(Value x, int axis, Extent count, std::int64_t taps, std::int64_t step,
                                   std::int64_t dilation = 1) {
  if (taps == step && dilation == 1) return regrouped(narrowed(x, axis, 0, count * taps), axis, {count, taps});
  // Slices fuse with their gradients, but each adds to the kernel.
  constexpr std::int64_t most_slices = 8;
  if (taps > most_slices) {
    const Value starts = unsqueezed(counting(x.graph(), count) * step, 1);
    return index(x, {starts + counting(x.graph(), taps) * dilation}, axis);
  }
  Values parts;
  for (std::int64_t tap = 0; tap < taps; ++tap)
    parts.push_back(unsqueezed(narrowed(x, axis, tap * dilation, count, step), axis + 1));
  return concat(parts, axis + 1);
}

inline Value unfold_entry(Call& c) {
  const Value x = at_least_1d(c.tensor());
  const int axis = c.axis("dimension", x.rank());
  const Value all = windows(x, axis, c.result().shape.at(axis), c.integer("size"), c.integer("step"));
  return as_result(c, moved(all, axis + 1, x.rank()));
}

[[nodiscard]] inline Value diagonal_of(Value x, int first, int second, std::int64_t offset, Extent count) {
  const int last = x.rank() - 1;
  const Value matrices = moved(moved(x, first, last), second - (second > first ? 1 : 0), last);
  const Value i = counting(x.graph(), count);
  return index(matrices, {i + std::max<std::int64_t>(-offset, 0), i + std::max<std::int64_t>(offset, 0)}, last - 1);
}

inline Value diagonal_entry(Call& c) {
  const Value x = c.tensor();
  return diagonal_of(x, c.axis("dim1", x.rank(), 0), c.axis("dim2", x.rank(), 1), c.integer("offset", 0),
                     c.result().shape.at(x.rank() - 2));
}

/// x with one of its diagonals replaced.
[[nodiscard]] inline Value with_diagonal(Value x, Value line, int first, int second, std::int64_t offset) {
  const int last = x.rank() - 1;
  std::vector<int> order = axes_from(0, x.rank());
  std::erase_if(order, [&](int axis) { return axis == first || axis == second; });
  order.insert(order.end(), {first, second});
  const Value matrices = transpose(x, order);
  const Value is_on = tsched::equal(places(matrices, last) - places(matrices, last - 1), offset);
  // An element's place on the diagonal is its row, or below the main one its column.
  const int counted_axis = offset < 0 ? last : last - 1;
  const Value padded_line = pad(line, last - 1, 0, known(matrices.shape()[counted_axis] - line.shape().back()));
  return transpose(where(is_on, unsqueezed(padded_line, offset < 0 ? last - 1 : last), matrices), undoing(order));
}

/// The base must lie in memory in its own order, from the start of its storage.
inline Value as_strided_entry(Call& c) {
  c.ignore({"size"});
  const Dims& shape = c.result().shape;
  const Dims strides = c.extents("stride");
  const Value x = c.tensor();
  std::int64_t last = c.integer("storage_offset", 0);
  Value positions = extent_value(c.graph(), last, DType::i64);
  bool is_dense = last == 0;
  for (int axis = c.result().rank(); axis-- > 0;) {
    const std::int64_t stride = known(strides.at(axis));
    is_dense = is_dense && (shape[axis] == 1 || stride == last + 1);
    last = checked_add(last, checked_multiply(known(shape[axis]) - 1, stride));
    positions = positions + along(counting(c.graph(), shape[axis]) * stride, axis, c.result().rank());
  }
  if (last >= known(x.type().count())) fail("it reaches beyond the tensor's own elements");
  return is_dense ? as_result(c, narrowed(flat(x), 0, 0, last + 1)) : index(flat(x), {positions});
}

inline void add_views(Table& table) {
  constexpr Aliasing view = Aliasing::view;
  // clang-format off
  add_rows(table, {
    // An op that changes a view in place is given a new name in the saved graph, like any other view.
    {"view.default view_as _unsafe_view unflatten squeeze unsqueeze squeeze_ unsqueeze_ alias lift_fresh",
     reshape_entry, view, reshaped_back},
    {"atleast_1d.default atleast_2d.default atleast_3d.default", reshape_entry, view, reshaped_back},
    {"reshape reshape_as flatten ravel", reshape_entry, Aliasing::reshape},
    {"to type_as contiguous resolve_conj resolve_neg conj conj_physical real positive", same_entry, Aliasing::unchanged},
    {"clone _to_copy lift_fresh_copy", same_entry},
    {"detach detach_", [](Call& c) { return is_real(c.tensor().dtype()) ? stop_gradient(c.tensor()) : c.tensor(); },
     view, reshaped_back},
    {"expand expand_as broadcast_to", expand_entry, view},
    permuting<permute_order>("permute"),
    permuting<transpose_order>("transpose transpose_ swapaxes swapdims"),
    permuting<matrix_order>("t t_ mT mH matrix_H adjoint"),
    permuting<reversed_order>("numpy_T"),
    permuting<movedim_order>("movedim moveaxis"),
    {"slice narrow.default", [](Call& c) { return slice_run(c, c.result().shape).of(c.tensor()); }, view,
     [](Call& c, std::size_t, Value part) { return slice_run(c, part.shape()).replaced(c.tensor(), part); }},
    {"select", [](Call& c) { return as_result(c, select_run(c).of(c.tensor())); }, view,
     [](Call& c, std::size_t, Value part) { return select_run(c).replaced(c.tensor(), part); }},
    {"split split_with_sizes unsafe_split chunk unsafe_chunk tensor_split.sections tensor_split.indices unbind",
     split_entry, view,
     [](Call& c, std::size_t i, Value part) { return split_runs(c).at(i).replaced(c.tensor(), part); }},
    {"unfold", unfold_entry, view},
    {"diagonal", diagonal_entry, view},
    {"as_strided", as_strided_entry, view},
    {"narrow.Tensor", [](Call& c) {
      c.ignore({"length"});
      const int axis = c.axis("dim", c.tensor().rank());
      const Value start = wrapped(reshape(c.tensor("start"), {}), c.tensor().shape().at(axis));
      return dynamic_slice(c.tensor(), axis, start, c.result().shape.at(axis));
    }, view},
    {"diagonal_scatter", [](Call& c) {
      const int rank = c.result().rank();
      return with_diagonal(given(c), given(c, "src"), c.axis("dim1", rank, 0), c.axis("dim2", rank, 1),
                           c.integer("offset", 0));
    }},
    {"slice_scatter", [](Call& c) {
      return slice_run(c, c.tensor("src").shape()).replaced(given(c), given(c, "src"));
    }},
    {"select_scatter", [](Call& c) { return select_run(c).replaced(given(c), given(c, "src")); }},
    {"_assert_tensor_metadata", [](Call& c) {
      c.ignore({"a", "size", "stride"});
      return Values{};
    }},
  });
  // clang-format on
  for (const std::string& name : split_at("alias diagonal expand narrow permute select slice split split_with_sizes "
                                          "squeeze t transpose unbind unfold unsqueeze",
                                          ' '))
    table.add(cat("aten.", name, "_copy"), table.find(cat("aten.", name, ".default"))->translate);
  table.add("aten.view_copy.default", reshape_entry);
}

}  // namespace tsched::detail::entries

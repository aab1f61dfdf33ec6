#pragma once

// Ops that copy elements to places that are known before they run.

#include <utility>

#include "tsched/aten/entries/common.hpp"
#include "tsched/aten/entries/views.hpp"
#include "tsched/ops/api/indexing/gather.hpp"

namespace tsched::detail::entries {

[[nodiscard]] inline Values given_list(Call& c, std::string_view name = "tensors") {
  Values parts = c.tensors(name);
  for (Value& part : parts) part = cast(part, c.result().dtype);
  return parts;
}

inline Value stack_entry(Call& c) {
  const int axis = c.axis("dim", c.result().rank(), 0);
  Values parts = given_list(c);
  for (Value& part : parts) part = unsqueezed(part, axis);
  return concat(parts, axis);
}

/// The parts are given the result's rank by axes of extent 1 from `room` on, and then joined.
[[nodiscard]] inline Value stacked(Call& c, int axis, int room) {
  Values parts = given_list(c);
  for (Value& part : parts) {
    while (part.rank() < c.result().rank())
      part = unsqueezed(part, room == 2 && part.rank() < 2 ? 0 : std::min(room, part.rank()));
  }
  return joined(parts, std::min(axis, c.result().rank() - 1));
}

/// A square of zeros, with the last axis of x as a diagonal.
[[nodiscard]] inline Value diagonal_matrices(Call& c, Value x, std::string_view offset) {
  const int rank = c.result().rank();
  return with_diagonal(full(c.graph(), c.result(), 0), x, c.axis("dim1", rank, -2), c.axis("dim2", rank, -1),
                       c.integer(offset, 0));
}

inline Value diag_entry(Call& c) {
  if (c.result().rank() == 2) return diagonal_matrices(c, given(c), "diagonal");
  return diagonal_of(c.tensor(), 0, 1, c.integer("diagonal", 0), c.result().shape.at(0));
}

inline Value block_diag_entry(Call& c) {
  Values rows = given_list(c);
  std::int64_t begin = 0;
  for (Value& block : rows) {
    while (block.rank() < 2) block = unsqueezed(block, 0);
    const std::int64_t end = begin + known(block.shape()[1]);
    block = pad(block, 1, std::exchange(begin, end), known(c.result().shape.at(1)) - end);
  }
  return concat(rows, 0);
}

inline Value rot90_entry(Call& c) {
  Value x = c.tensor();
  const std::vector<int> axes = c.has("dims") ? axis_list(c, "dims", x.rank()) : std::vector{0, 1};
  for (std::int64_t turns = (c.integer("k", 1) % 4 + 4) % 4; turns > 0; --turns)
    x = transpose(flip(x, axes.at(1)), swapping(x.rank(), axes[0], axes[1]));
  return x;
}

inline Value repeat_entry(Call& c) {
  const Dims& shape = c.result().shape;
  const auto widened = [&](const Dims& dims) {
    return chained({Dims(shape.size() - std::min(dims.size(), shape.size()), 1), dims});
  };
  const Dims own = widened(c.tensor().shape());
  const Dims times = widened(c.extents(c.has("dims") ? "dims" : "repeats"));
  Dims once;
  Dims many;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (times[axis] != 1) once.emplace_back(1);
    if (times[axis] != 1) many.push_back(times[axis]);
    once.push_back(own[axis]);
    many.push_back(own[axis]);
  }
  return as_result(c, broadcast(reshape(c.tensor(), once), many));
}

inline Value repeat_interleave_entry(Call& c) {
  c.ignore({"output_size"});
  const Value x = c.has("dim") ? at_least_1d(c.tensor()) : flat(c.tensor());
  const int axis = c.axis("dim", x.rank(), 0);
  const Value spaced = unsqueezed(x, axis + 1);
  Dims many = spaced.shape();
  many[axis + 1] = c.extent("repeats");
  return as_result(c, broadcast(spaced, many));
}

inline Value roll_entry(Call& c) {
  std::vector<int> axes = axis_list(c, "dims", c.tensor().rank());
  Value x = axes.empty() ? flat(c.tensor()) : c.tensor();
  if (axes.empty()) axes = {0};
  const Dims shifts = c.extents("shifts");
  for (std::size_t i = 0; i < axes.size(); ++i) x = roll(x, axes[i], known(shifts.at(i)));
  return as_result(c, x);
}

/// What a mode of padding puts before or after an axis.
[[nodiscard]] inline Value margin(Value x, int axis, Extent count, bool is_after, std::string_view mode, Value value) {
  const Extent extent = x.shape()[axis];
  Dims shape = x.shape();
  shape[axis] = count;
  if (count == 0) return no_elements(x.graph(), {x.dtype(), shape});
  if (mode == "constant") return broadcast(value, shape);
  if (mode == "replicate") return broadcast(narrowed(x, axis, is_after ? extent - 1 : 0, 1), shape);
  if (mode == "reflect") return flip(narrowed(x, axis, is_after ? extent - 1 - count : 1, count), axis);
  if (mode == "circular") return narrowed(x, axis, is_after ? 0 : extent - count, count);
  fail("the padding mode '", mode, "' is not supported");
}

/// The amounts are pairs, from the last axis on. A negative one takes elements away.
[[nodiscard]] inline Value padded(Call& c, std::string_view amounts, std::string_view mode) {
  Value x = given(c);
  const Value value = c.has("value") ? given(c, "value") : full(c.graph(), {x.dtype()}, 0);
  const Dims pairs = c.extents(amounts);
  for (std::size_t i = 0; i < pairs.size(); i += 2) {
    const int axis = x.rank() - 1 - static_cast<int>(i / 2);
    const Extent before = max(known(pairs[i]), Extent(0));
    const Extent after = max(known(pairs.at(i + 1)), Extent(0));
    const Extent extent = x.shape().at(axis) + pairs[i] + pairs[i + 1];
    const auto cropped = [&](Value whole) { return narrowed(whole, axis, before - pairs[i], extent); };
    if (mode == "constant" && c.number("value", 0) == 0) {
      x = cropped(pad(x, axis, before.value(), after.value()));
    } else if (mode == "circular" && (before != pairs[i] || after != pairs[i + 1])) {
      fail("circular padding must not be negative");
    } else {
      x = cropped(
          joined({margin(x, axis, before, false, mode, value), x, margin(x, axis, after, true, mode, value)}, axis));
    }
  }
  return x;
}

/// Each element's distance above the main diagonal.
[[nodiscard]] inline Value above_diagonal(Call& c) {
  const Value matrix = full(c.graph(), {DType::i64, extents_in(c.result().shape, -2, c.result().rank())}, 0);
  return places(matrix, 1) - places(matrix, 0) - extent_value(c.graph(), c.extent("diagonal", 0), DType::i64);
}

/// Reshapes the last three axes, reorders those, and gives them the result's shape.
[[nodiscard]] inline Value shuffled(Call& c, const Dims& parts, const std::vector<int>& order) {
  const Value x = reshape(c.tensor(), chained({{count_of(extents_in(c.tensor().shape(), 0, -3))}, parts}));
  return as_result(c, transpose(x, order));
}

/// [batch, channels, height, width] to [batch, channels, taps down, taps across, windows down, windows across].
[[nodiscard]] inline Value patches(Call& c, Value x) {
  const std::vector<int> size = per_axis(c, "kernel_size", 2, {});
  const std::vector<int> dilation = per_axis(c, "dilation", 2, {1});
  const std::vector<int> padding = per_axis(c, "padding", 2, {0});
  const std::vector<int> stride = per_axis(c, "stride", 2, {1});
  for (const int i : {1, 0}) {
    x = pad(x, 2 + i, padding[i], padding[i]);
    const Extent count = (x.shape()[2 + i] - Extent(dilation[i]) * (size[i] - 1) - 1) / stride[i] + 1;
    x = windows(x, 2 + i, count, size[i], stride[i], dilation[i]);
  }
  return transpose(x, {0, 1, 3, 5, 2, 4});
}

inline Value col2im_entry(Call& c) {
  const Dims image = c.extents("output_size");
  const Extent pixels = count_of(image);
  // Positions count from 1, so that the padding's zeros name a place of their own.
  const Value positions = flat(patches(c, reshape(counting(c.graph(), pixels) + 1, chained({{1, 1}, image}))));
  const Extent planes = count_of(extents_in(c.result().shape, 0, -2));
  const Value columns = reshape(given(c), {planes, positions.shape()[0]});
  const Value totals = index_add(full(c.graph(), {columns.dtype(), {planes, pixels + 1}}, 0), {positions}, columns, 1);
  return as_result(c, narrowed(totals, 1, 1, pixels));
}

inline Values meshgrid_entry(Call& c) {
  const Values lines = c.tensors("tensors");
  const int rank = static_cast<int>(lines.size());
  const std::vector<int> axes = swapping(rank, 0, c.text("indexing", "ij") == "xy" ? 1 : 0);
  Values grids;
  for (int i = 0; i < rank; ++i) grids.push_back(broadcast(along(flat(lines[i]), axes[i], rank), c.result(i).shape));
  return grids;
}

inline Value diff_entry(Call& c) {
  const int axis = c.axis("dim", c.tensor().rank(), -1);
  Values parts{optional(c, "prepend"), given(c), optional(c, "append")};
  std::erase_if(parts, [](Value part) { return !part; });
  Value x = joined(parts, axis);
  if (c.integer("n", 1) == 0) return given(c);
  for (std::int64_t n = c.integer("n", 1); n > 0; --n) {
    const Value later = narrowed(x, axis, 1, x.shape()[axis] - 1);
    const Value earlier = narrowed(x, axis, 0, x.shape()[axis] - 1);
    x = x.dtype() == DType::boolean ? logical_xor(later, earlier) : later - earlier;
  }
  return x;
}

inline void add_rearranging(Table& table) {
  // clang-format off
  add_rows(table, {
    {"cat concat concatenate", [](Call& c) { return joined(given_list(c), c.axis("dim", c.result().rank(), 0)); }},
    {"stack", stack_entry},
    {"vstack row_stack", [](Call& c) { return stacked(c, 0, 0); }},
    {"hstack column_stack", [](Call& c) { return stacked(c, 1, 1); }},
    {"dstack", [](Call& c) { return stacked(c, 2, 2); }},
    {"diag", diag_entry},
    {"diag_embed", [](Call& c) { return diagonal_matrices(c, given(c), "offset"); }},
    {"diagflat", [](Call& c) { return diagonal_matrices(c, flat(given(c)), "offset"); }},
    {"block_diag", block_diag_entry},
    {"rot90", rot90_entry},
    {"flipud", [](Call& c) { return flip(c.tensor(), 0); }},
    {"fliplr", [](Call& c) { return flip(c.tensor(), 1); }},
    {"repeat tile", repeat_entry},
    {"repeat_interleave.self_int", repeat_interleave_entry},
    {"roll", roll_entry},
    {"flip", [](Call& c) {
      Value x = at_least_1d(c.tensor());
      for (const int axis : axis_list(c, "dims", x.rank())) x = flip(x, axis);
      return as_result(c, x);
    }},
    {"pad constant_pad_nd", [](Call& c) { return padded(c, "pad", c.text("mode", "constant")); }},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", [](Call& c) { return padded(c, "padding", "reflect"); }},
    {"replication_pad1d replication_pad2d replication_pad3d", [](Call& c) {
      return padded(c, "padding", "replicate");
    }},
    {"tril", [](Call& c) { return where(above_diagonal(c) <= 0, given(c), 0); }},
    {"triu", [](Call& c) { return where(above_diagonal(c) >= 0, given(c), 0); }},
    {"pixel_shuffle", [](Call& c) {
      const Extent by = c.extent("upscale_factor");
      const Dims in = extents_in(c.tensor().shape(), -3, c.tensor().rank());
      return shuffled(c, {in[0] / (by * by), by, by, in[1], in[2]}, {0, 1, 4, 2, 5, 3});
    }},
    {"pixel_unshuffle", [](Call& c) {
      const Extent by = c.extent("downscale_factor");
      const Dims in = extents_in(c.tensor().shape(), -3, c.tensor().rank());
      return shuffled(c, {in[0], in[1] / by, by, in[2] / by, by}, {0, 1, 3, 5, 2, 4});
    }},
    {"channel_shuffle", [](Call& c) {
      const Extent groups = c.extent("groups");
      return as_result(c, moved(regrouped(c.tensor(), 1, {groups, c.tensor().shape().at(1) / groups}), 1, 2));
    }},
    {"im2col", [](Call& c) {
      return as_result(c, patches(c, c.tensor().rank() == 3 ? unsqueezed(c.tensor(), 0) : c.tensor()));
    }},
    {"col2im", col2im_entry},
    {"meshgrid", meshgrid_entry},
    {"broadcast_tensors", [](Call& c) {
      Values all = c.tensors("tensors");
      for (Value& each : all) each = broadcast(each, c.result().shape);
      return all;
    }},
    {"diff", diff_entry},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries

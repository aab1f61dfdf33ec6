#pragma once

// Computes some rows or columns of a value from the same ones of its operands. Each tensor is seen as a matrix, so the
// reshapes between a product and its readers make no difference.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched::detail {

/// The rows (axis 0) or the columns (axis 1) of a tensor that is reshaped to have `extent` of them.
struct MatrixAxis {
  int axis = 0;
  std::int64_t extent = 1;

  auto operator<=>(const MatrixAxis&) const = default;
  [[nodiscard]] MatrixAxis transposed() const { return {1 - axis, extent}; }

  /// The matrix of a tensor, with `length` in place of the extent.
  [[nodiscard]] Sizes sizes(std::int64_t elements, std::int64_t length) const {
    return axis == 0 ? Sizes{length, elements / extent} : Sizes{elements / extent, length};
  }
};

/// For a shape that broadcasts to `wide`, its matrix, if it has all of the rows or one, and all of the columns or one.
[[nodiscard]] inline std::optional<Sizes> narrow_matrix(Sizes narrow, const Sizes& wide, MatrixAxis along) {
  narrow.insert(narrow.begin(), wide.size() - narrow.size(), 1);
  const Sizes whole = along.sizes(product(wide), along.extent);
  std::int64_t rows = 1;
  std::int64_t own_rows = 1;
  for (std::size_t i = 0; i < wide.size() && rows < whole[0]; ++i) {
    rows *= wide[i];
    own_rows *= narrow[i];
  }
  const Sizes own{own_rows, product(narrow) / own_rows};
  const auto fits = [&](int axis) { return own[axis] == 1 || own[axis] == whole[axis]; };
  return rows == whole[0] && fits(0) && fits(1) ? std::optional(own) : std::nullopt;
}

[[nodiscard]] inline bool is_matrix_product(const GraphData& data, const Node& node) {
  return node.op.as<op::MatMul>() != nullptr && data.type(node.results[0]).rank() == 2;
}

/// Whether it only views its input as a matrix, or as the transposed one.
[[nodiscard]] inline bool is_matrix_view(const Node& node) {
  const auto* transposed = node.op.as<Transpose>();
  return node.op.as<Reshape>() != nullptr || (transposed != nullptr && transposed->axes == Axes{1, 0});
}

/// The matrix of a sum's or an extreme's totals, where `along` is an axis of its input.
[[nodiscard]] inline std::optional<Sizes> totals_matrix(const GraphData& data, const Node& node, MatrixAxis along) {
  if (node.op.as<Sum>() == nullptr && node.op.as<Extremum>() == nullptr) return std::nullopt;
  return narrow_matrix(data.type(node.results[0]).sizes(), data.type(node.inputs[0]).sizes(), along);
}

[[nodiscard]] inline std::optional<Sizes> iota_matrix(const Iota& op, const Sizes& sizes, MatrixAxis along) {
  Sizes line(sizes.size(), 1);
  line[op.axis] = sizes[op.axis];
  return narrow_matrix(line, sizes, along);
}

/// The reduction of `node`, from a matrix to the extents of 1 in `totals`.
[[nodiscard]] inline Value reduce_matrix(const Node& node, Value matrix, const Sizes& totals) {
  Axes axes;
  for (const int axis : {0, 1}) {
    if (totals[axis] == 1) axes.push_back(axis);
  }
  const Opcode opcode = node.op.reduction().opcode;
  return opcode == Opcode::reduce_sum ? sum_keeping(matrix, axes) : extremum_keeping(opcode, matrix, axes);
}

/// For each operand, the axis along which a part of it is read, or nothing if all of it is.
using OperandAxes = std::vector<std::optional<MatrixAxis>>;

/// What a part of the node's result is made from. Nothing if the op cannot be computed in such parts.
[[nodiscard]] inline std::optional<OperandAxes> operand_axes(const GraphData& data, const Node& node,
                                                             MatrixAxis along) {
  if (node.results.size() != 1) return std::nullopt;
  const TensorType& type = data.type(node.results[0]);
  if (type.elements() % along.extent != 0 || type.dtype == DType::bit) return std::nullopt;
  if (node.op.is_pointwise() || node.op.as<Reshape>() != nullptr || node.op.as<Fill>() != nullptr)
    return OperandAxes(node.inputs.size(), along);
  if (const auto* counts = node.op.as<Iota>())
    return iota_matrix(*counts, type.sizes(), along) ? std::optional(OperandAxes{}) : std::nullopt;
  if (node.op.as<Broadcast>() != nullptr) {
    const std::optional<Sizes> from = narrow_matrix(data.type(node.inputs[0]).sizes(), type.sizes(), along);
    if (!from) return std::nullopt;
    return (*from)[along.axis] == 1 ? OperandAxes(1) : OperandAxes(1, along);
  }
  if (const std::optional<Sizes> totals = totals_matrix(data, node, along))
    return (*totals)[along.axis] == along.extent ? std::optional(OperandAxes(1, along)) : std::nullopt;
  if (type.rank() != 2 || type.sizes()[along.axis] != along.extent) return std::nullopt;
  if (is_matrix_view(node)) return OperandAxes(1, along.transposed());
  if (!is_matrix_product(data, node)) return std::nullopt;
  OperandAxes operands(2);
  operands[along.axis] = along;
  return operands;
}

/// The same for a reduction over this axis of its input, or a product of that depth. Parts then give partial totals.
[[nodiscard]] inline std::optional<OperandAxes> contracted_axes(const GraphData& data, const Node& node,
                                                                MatrixAxis along) {
  if (is_matrix_product(data, node) && data.type(node.inputs[0]).sizes()[1] == along.extent)
    return OperandAxes{MatrixAxis{1, along.extent}, MatrixAxis{0, along.extent}};
  const std::optional<Sizes> totals = totals_matrix(data, node, along);
  return totals && (*totals)[along.axis] == 1 ? std::optional(OperandAxes(1, along)) : std::nullopt;
}

/// The axis of the node's result that comes from this axis of an operand, if it has one.
[[nodiscard]] inline std::optional<MatrixAxis> result_axis(const GraphData& data, const Node& node, std::size_t operand,
                                                           MatrixAxis along) {
  for (const MatrixAxis guess : {along, along.transposed()}) {
    const std::optional<OperandAxes> operands = operand_axes(data, node, guess);
    if (operands && (*operands)[operand] == along) return guess;
  }
  return std::nullopt;
}

/// For each value, the nodes that read it, in order.
[[nodiscard]] inline std::vector<std::vector<std::size_t>> readers_in(const GraphData& data) {
  std::vector<std::vector<std::size_t>> readers(data.entries.size());
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    for (const ValueId input : data.nodes[i].inputs) {
      if (readers[input].empty() || readers[input].back() != i) readers[input].push_back(i);
    }
  }
  return readers;
}

/// For each value, whether it is a *pattern*: a short formula of constants, indices and broadcasts alone.
[[nodiscard]] inline std::vector<bool> find_patterns(const GraphData& data) {
  constexpr int most_depth = 16;
  std::vector<int> depths(data.entries.size(), most_depth);
  std::vector<bool> patterns(data.entries.size());
  for (const Node& node : data.nodes) {
    const bool starts = node.op.as<Broadcast>() || node.op.as<Iota>() || node.op.as<Fill>();
    if (!starts && !node.op.is_pointwise() && !is_matrix_view(node)) continue;
    int depth = 0;
    for (const ValueId input : node.inputs) depth = starts ? 0 : std::max(depth, depths[input] + 1);
    depths[node.results[0]] = depth;
    patterns[node.results[0]] = depth < most_depth;
  }
  return patterns;
}

/// Adds to a new graph one part of each of the old graph's values that is asked for. Parts are matrices.
class MatrixParts {
 public:
  /// From a whole matrix and an axis to the part, which has `length` along it. A longer part starts with the whole.
  using Take = std::function<Value(Value, int)>;

  MatrixParts(const GraphData& data, const std::vector<bool>& patterns, Rebuild& rebuild, std::int64_t length,
              Take take)
      : data_(&data), patterns_(&patterns), rebuild_(&rebuild), length_(length), take_(std::move(take)) {}

  /// A part that has been computed, or else one that is taken from the whole. A pattern is made anew, at its size.
  [[nodiscard]] Value of(ValueId id, MatrixAxis along, int depth = 0) {
    if (const auto known = parts_.find({id, along}); known != parts_.end()) return known->second;
    const Node& node = data_->producer(id);
    if (depth < most_depth && ((*patterns_)[id] || is_matrix_view(node)) && operand_axes(*data_, node, along))
      return compute(id, along, depth + 1);
    const Sizes whole = along.sizes(data_->type(id).elements(), along.extent);
    return take_(reshape((*rebuild_)[id], dims_of(whole)), along.axis);
  }

  [[nodiscard]] Values operands_of(const Node& node, const OperandAxes& axes, int depth = 0) {
    Values operands;
    for (std::size_t i = 0; i < axes.size(); ++i)
      operands.push_back(axes[i] ? of(node.inputs[i], *axes[i], depth) : (*rebuild_)[node.inputs[i]]);
    return operands;
  }

  /// Applies the value's op to parts of its operands. `operand_axes` must allow that.
  Value compute(ValueId id, MatrixAxis along, int depth = 0) {
    const Node& node = data_->producer(id);
    const Inheriting inheriting(rebuild_->to(), node.origin);
    const Value part = apply(node, operands_of(node, *operand_axes(*data_, node, along), depth), along);
    set(id, along, part);
    return part;
  }

  void set(ValueId id, MatrixAxis along, Value part) { parts_[{id, along}] = part; }

 private:
  static constexpr int most_depth = 32;

  [[nodiscard]] Value apply(const Node& node, const Values& operands, MatrixAxis along) const {
    const TensorType& whole = data_->type(node.results[0]);
    const TensorType type{whole.dtype, dims_of(along.sizes(whole.elements(), length_))};
    if (is_matrix_view(node)) return node.op.as<Reshape>() != nullptr ? operands[0] : flipped(operands[0]);
    if (node.op.is_reduction()) return reduce_matrix(node, operands[0], *totals_matrix(*data_, node, along));
    if (const auto* counts = node.op.as<Iota>()) return broadcast(indices(*counts, whole, along), type.shape);
    if (node.op.as<Broadcast>() == nullptr) return rebuild_->to().add(node.op, operands, {type}, {})[0];
    const Sizes from = *narrow_matrix(data_->type(node.inputs[0]).sizes(), whole.sizes(), along);
    return broadcast(from[along.axis] == 1 ? reshape(operands[0], dims_of(from)) : operands[0], type.shape);
  }

  /// One row or column of an iota's part.
  [[nodiscard]] Value indices(const Iota& op, const TensorType& whole, MatrixAxis along) const {
    Sizes line = *iota_matrix(op, whole.sizes(), along);
    const bool is_cut = line[along.axis] > 1;
    const bool counts_on = is_cut && length_ > along.extent && can_hold(whole.dtype, static_cast<double>(length_));
    if (counts_on) line[along.axis] = length_;
    const Value all = emit(rebuild_->graph(), Iota{line[1] > 1 ? 1 : 0}, {whole.dtype, dims_of(line)});
    return is_cut && !counts_on ? take_(all, along.axis) : all;
  }

  const GraphData* data_;
  const std::vector<bool>* patterns_;
  Rebuild* rebuild_;
  std::int64_t length_;
  Take take_;
  std::map<std::pair<ValueId, MatrixAxis>, Value> parts_;
};

}  // namespace tsched::detail

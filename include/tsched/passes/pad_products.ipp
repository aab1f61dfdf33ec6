#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "tsched/graph/evaluate.hpp"
#include "tsched/passes/matrix_parts.hpp"
#include "tsched/passes/pad_products.hpp"
#include "tsched/passes/simplify.hpp"

namespace tsched::detail {

/// Pads one axis of each product. The padding of a formula may hold anything, until a product or a reduction reads it.
class ProductPadder {
 public:
  explicit ProductPadder(const Graph& graph) : graph_(&graph), data_(&data_of(graph)), plans_(data_->nodes.size()) {
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      const Node& node = data_->nodes[i];
      plans_[i] = is_matrix_product(*data_, node) ? plan_product(node) : plan_reader(node);
      products_ += plans_[i] && is_matrix_product(*data_, node) ? 1 : 0;
    }
    drop_unwanted();
  }

  [[nodiscard]] int products() const { return products_; }

  [[nodiscard]] Graph run() && {
    const std::vector<bool> patterns = find_patterns(*data_);
    Rebuild rebuild(*graph_);
    std::map<std::int64_t, MatrixParts> by_extent;
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      if (!plans_[i]) {
        rebuild.keep(i);
        continue;
      }
      const Node& node = data_->nodes[i];
      const Padding& plan = *plans_[i];
      const auto [axis, extent] = plan.along;
      MatrixParts& parts =
          by_extent.try_emplace(extent, *data_, patterns, rebuild, padded(extent), &with_zeros).first->second;
      const Inheriting inheriting(rebuild.to(), node.origin);
      const Value result =
          is_matrix_product(*data_, node) ? add_product(node, plan, parts) : add_reader(node, plan, parts);
      if (!plan.contracts) parts.set(node.results[0], plan.along, result);
      rebuild.map(
          i, {reshape(plan.contracts ? result : slice(result, axis, 0, extent), data_->type(node.results[0]).shape)});
    }
    return remove_dead_nodes(std::move(rebuild).finish());
  }

 private:
  /// Padding an operand may take a copy of it, which pays if each element is used this often.
  static constexpr std::int64_t least_uses = 256;
  static constexpr std::int64_t least_terms = 1 << 25;

  struct Padding {
    /// The result's axis, or the operand's if the node `contracts` it.
    MatrixAxis along;
    OperandAxes operands;
    bool contracts = false;
    /// A node that is padded reads its padded form, and whether that is a product, through views at most.
    bool is_wanted = false;
    bool is_operand = false;
  };

  /// Long rows start at whole cache lines.
  [[nodiscard]] static std::int64_t padded(std::int64_t extent) { return round_up(extent, extent < 4096 ? 8 : 64); }

  /// The copy of a weight that is read where it lies, or that is meant to be short-lived, is not saved for backward.
  [[nodiscard]] static Value with_zeros(Value matrix, int axis) {
    GraphData& data = data_of(matrix.graph());
    const Node& source = data.producer(data.base_of(matrix.id()));
    Origin origin = *data.inherited;
    const bool is_held = source.op.as<ReadState>() != nullptr || recomputes(source.origin.policy);
    origin.policy = is_held ? Policy::prefer_recompute : Policy::automatic;
    const Inheriting inheriting(data, origin);
    const std::int64_t extent = matrix.type().sizes()[axis];
    return pad(matrix, axis, 0, padded(extent) - extent);
  }

  [[nodiscard]] static Value is_inside(Value matrix, MatrixAxis along) {
    GraphData& data = data_of(matrix.graph());
    Origin origin = *data.inherited;
    origin.policy = Policy::automatic;
    const Inheriting inheriting(data, origin);
    return iota(matrix.graph(), {DType::i32, matrix.shape()}, along.axis) < along.extent;
  }

  [[nodiscard]] static Value masked(Value matrix, MatrixAxis along, double outside) {
    return where(is_inside(matrix, along), matrix, full_like(matrix, outside));
  }

  /// An operand with zeros for padding. A product's padding has NaN beside an infinity, which only a sum would spread.
  [[nodiscard]] Value zeroed(Value matrix, MatrixAxis along, bool is_summed = false) {
    const GraphData& data = data_of(matrix.graph());
    ValueId id = matrix.id();
    while (is_matrix_view(data.producer(id))) id = data.producer(id).inputs[0];
    const Node& source = data.producer(id);
    if (source.op.as<Pad>() != nullptr || (is_matrix_product(data, source) && !is_summed) || zeroed_.contains(id))
      return matrix;
    const Value result = masked(matrix, along, 0);
    zeroed_.insert(result.id());
    return result;
  }

  [[nodiscard]] Value add_product(const Node& node, const Padding& plan, MatrixParts& parts) {
    Values operands = parts.operands_of(node, plan.operands);
    for (const std::size_t k : {0, 1}) {
      if (plan.operands[k]) operands[k] = zeroed(operands[k], *plan.operands[k], plan.contracts);
    }
    return emit(node.op, operands,
                {data_->type(node.results[0]).dtype, {operands[0].shape()[0], operands[1].shape()[1]}});
  }

  /// A product's operand is zeroed for all its readers, so that it is stored once.
  [[nodiscard]] Value add_reader(const Node& node, const Padding& plan, MatrixParts& parts) {
    if (!plan.contracts) {
      const Value result = parts.compute(node.results[0], plan.along);
      return plan.is_operand ? zeroed(result, plan.along) : result;
    }
    const Opcode opcode = node.op.reduction().opcode;
    const double neutral = opcode == Opcode::reduce_sum ? 0 : opcode == Opcode::reduce_max ? -HUGE_VAL : HUGE_VAL;
    return reduce_matrix(node, masked(parts.of(node.inputs[0], plan.along), plan.along, neutral),
                         *totals_matrix(*data_, node, plan.along));
  }

  /// The axis along which an operand's elements are neighbours, if its lines are not aligned.
  [[nodiscard]] std::optional<int> unaligned_axis(ValueId operand) const {
    const Sizes sizes = data_->type(operand).sizes();
    if (sizes[0] % 8 == 0 && sizes[1] % 8 == 0) return std::nullopt;
    const std::optional<Layout> layout = viewed(*data_, operand).layout;
    const std::optional<MatrixLayout> matrix = layout ? MatrixLayout::of(*layout) : std::nullopt;
    if (matrix && matrix->leading % 8 == 0 && layout->offset % 8 == 0) return std::nullopt;
    // Without a layout it will be copied, from under any transpose.
    const int axis = (matrix ? matrix->transposed : data_->producer(operand).op.as<Transpose>() != nullptr) ? 0 : 1;
    return sizes[axis] % 8 != 0 ? std::optional(axis) : std::nullopt;
  }

  [[nodiscard]] std::optional<Padding> plan_product(const Node& node) const {
    const TensorType& type = data_->type(node.results[0]);
    const std::int64_t rows = type.sizes()[0];
    const std::int64_t columns = type.sizes()[1];
    const std::int64_t depth = data_->type(node.inputs[0]).sizes()[1];
    if (!is_half(data_->type(node.inputs[0]).dtype) || type.elements() < least_terms / depth) return std::nullopt;
    const auto pays = [](std::int64_t extent, std::int64_t a, std::int64_t b) {
      return extent % 8 != 0 && extent > 8 && extent < 1 << 30 && std::min(a, b) >= least_uses;
    };
    const auto along = [&](MatrixAxis axis) { return Padding{axis, *operand_axes(*data_, node, axis)}; };
    if (pays(columns, rows, depth)) return along({1, columns});
    if (pays(rows, columns, depth) && unaligned_axis(node.inputs[0]) == 0) return along({0, rows});
    if (pays(depth, rows, columns) && (unaligned_axis(node.inputs[0]) == 1 || unaligned_axis(node.inputs[1]) == 0))
      return Padding{{1, depth}, *contracted_axes(*data_, node, {1, depth}), true};
    return std::nullopt;
  }

  /// The axis along which a padded product's result, or a formula of one, is padded.
  [[nodiscard]] std::optional<MatrixAxis> padded_axis(ValueId id) const {
    const std::optional<Padding>& plan = plans_[data_->entries[id].node];
    return plan && !plan->contracts && !data_->producer(id).op.is_reduction() ? std::optional(plan->along)
                                                                              : std::nullopt;
  }

  /// An update keeps the shape of its state.
  [[nodiscard]] std::optional<Padding> plan_reader(const Node& node) const {
    const bool reduces = node.op.is_reduction();
    if (node.origin.phase == Phase::update || !(reduces || node.op.is_pointwise() || is_matrix_view(node)))
      return std::nullopt;
    for (std::size_t k = 0; k < node.inputs.size(); ++k) {
      const std::optional<MatrixAxis> from = padded_axis(node.inputs[k]);
      if (!from) continue;
      if (const std::optional<MatrixAxis> to = result_axis(*data_, node, k, *from))
        return Padding{*to, *operand_axes(*data_, node, *to)};
      const std::optional<OperandAxes> operands = contracted_axes(*data_, node, *from);
      if (operands && (node.op.as<Sum>() != nullptr || is_real(data_->type(node.inputs[k]).dtype)))
        return Padding{*from, *operands, true};
    }
    return std::nullopt;
  }

  /// A formula that leads to no padded product or reduction reads a slice instead.
  void drop_unwanted() {
    for (std::size_t i = plans_.size(); i-- > 0;) {
      if (!plans_[i]) continue;
      const Node& node = data_->nodes[i];
      const bool is_product = is_matrix_product(*data_, node);
      if (!is_product && !node.op.is_reduction() && !plans_[i]->is_wanted) {
        plans_[i].reset();
        continue;
      }
      for (std::size_t k = 0; k < node.inputs.size(); ++k) {
        const std::optional<MatrixAxis> along = plans_[i]->operands[k];
        if (!along || padded_axis(node.inputs[k]) != along) continue;
        Padding& source = *plans_[data_->entries[node.inputs[k]].node];
        source.is_wanted = true;
        source.is_operand = source.is_operand || is_product || (node.op.is_view() && plans_[i]->is_operand);
      }
    }
  }

  const Graph* graph_;
  const GraphData* data_;
  /// For each node.
  std::vector<std::optional<Padding>> plans_;
  int products_ = 0;
  /// Of the new graph.
  std::set<ValueId> zeroed_;
};

TSCHED_API int pad_products(Graph& graph) {
  int count = 0;
  for (int axis = 0; axis < 3; ++axis) {
    ProductPadder padder(graph);
    if (padder.products() == 0) break;
    count += padder.products();
    graph = std::move(padder).run();
  }
  return count;
}

}  // namespace tsched::detail

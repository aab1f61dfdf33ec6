#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/ops/place.hpp"
#include "tsched/passes/chunk_logits.hpp"
#include "tsched/passes/matrix_parts.hpp"
#include "tsched/passes/simplify.hpp"

namespace tsched::detail {

/// Finds the nodes that are repeated for each chunk.
class ChunkPlan {
 public:
  struct Cut {
    /// The result's axis, or the operand's if the node `contracts` it.
    MatrixAxis along;
    OperandAxes operands;
    bool contracts = false;
  };

  explicit ChunkPlan(const GraphData& data) : data_(&data), cuts_(data.nodes.size()), is_head_(cuts_.size()) {
    if (!find_heads()) return;
    for (std::size_t i = 0; i < cuts_.size(); ++i) {
      if (!cuts_[i]) cuts_[i] = cut_after_operands(data.nodes[i]);
    }
    drop_narrow_ends();
    for (std::size_t i = 0; i < cuts_.size(); ++i) {
      for (std::size_t k = 0; k < data.nodes[i].inputs.size(); ++k) {
        if (reads_joined(i, k) && is_wide_part(data.nodes[i].inputs[k])) bytes_ = 0;
      }
    }
  }

  /// Of the largest logits, or 0 if there are none, or if something needs them whole.
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] const std::optional<Cut>& operator[](std::size_t node) const { return cuts_[node]; }

  /// Whether a node's operand is made from all the chunks.
  [[nodiscard]] bool reads_joined(std::size_t node, std::size_t operand) const {
    const std::optional<Cut>& source = cuts_[data_->entries[data_->nodes[node].inputs[operand]].node];
    return source && (source->contracts || !cuts_[node] || cuts_[node]->operands[operand] != source->along);
  }

 private:
  static constexpr std::int64_t least_rows = 16;
  /// With more, as in an unrolled recurrence, none is a large share of the memory.
  static constexpr std::size_t most_heads = 8;

  bool find_heads() {
    // For each value, the longest rows along which a formula of it is reduced.
    std::vector<std::int64_t> reduced(data_->entries.size());
    std::vector<ValueId> heads;
    for (std::size_t i = cuts_.size(); i-- > 0;) {
      const Node& node = data_->nodes[i];
      if (node.op.is_pointwise() || node.op.as<Reshape>() != nullptr) {
        for (const ValueId input : node.inputs) reduced[input] = std::max(reduced[input], reduced[node.results[0]]);
      } else if (node.op.is_reduction() && node.op.reduction().axes == Axes{data_->type(node.inputs[0]).rank() - 1}) {
        reduced[node.inputs[0]] = std::max(reduced[node.inputs[0]], data_->type(node.inputs[0]).sizes().back());
      } else if (is_matrix_product(*data_, node) && (node.origin.phase == Phase::forward || node.origin.unsaved)) {
        const Sizes sizes = data_->type(node.results[0]).sizes();
        const bool widens = sizes[1] >= 2 * data_->type(node.inputs[0]).sizes()[1];
        if (widens && sizes[0] >= least_rows && reduced[node.results[0]] == sizes[1]) heads.push_back(node.results[0]);
      }
    }
    if (heads.empty()) return false;
    const TensorType& largest =
        data_->type(std::ranges::max(heads, {}, [&](ValueId id) { return data_->type(id).bytes(); }));
    rows_ = largest.sizes()[0];
    std::erase_if(heads, [&](ValueId id) {
      return data_->type(id).sizes()[0] != rows_ || 4 * data_->type(id).bytes() < largest.bytes();
    });
    if (heads.size() > most_heads) return false;
    bytes_ = largest.bytes();
    for (const ValueId id : heads) {
      const MatrixAxis along{0, rows_};
      cuts_[data_->entries[id].node] = Cut{along, *operand_axes(*data_, data_->producer(id), along)};
      is_head_[data_->entries[id].node] = true;
      wide_elements_ = std::min(wide_elements_, data_->type(id).elements());
    }
    return true;
  }

  [[nodiscard]] bool is_wide_part(ValueId id) const {
    const std::optional<Cut>& cut = cuts_[data_->entries[id].node];
    return cut && !cut->contracts && data_->type(id).elements() >= wide_elements_;
  }

  /// Chunks end at the products that read them, or the whole of backward would follow.
  [[nodiscard]] std::optional<Cut> cut_after_operands(const Node& node) const {
    for (std::size_t k = 0; k < node.inputs.size(); ++k) {
      const std::size_t source = data_->entries[node.inputs[k]].node;
      const std::optional<Cut>& from = cuts_[source];
      if (!from || from->contracts || (!is_head_[source] && is_matrix_product(*data_, data_->nodes[source]))) continue;
      if (const std::optional<MatrixAxis> to = result_axis(*data_, node, k, from->along))
        return Cut{*to, *operand_axes(*data_, node, *to)};
      const std::optional<OperandAxes> operands = contracted_axes(*data_, node, from->along);
      if (operands && (*operands)[k] == from->along) return Cut{from->along, *operands, true};
    }
    return std::nullopt;
  }

  /// What follows from the rows' totals is cut only on its way back to a wide tensor.
  void drop_narrow_ends() {
    std::vector<bool> is_needed = is_head_;
    for (std::size_t i = cuts_.size(); i-- > 0;) {
      const ValueIds& inputs = data_->nodes[i].inputs;
      if (!is_needed[i] && std::ranges::none_of(inputs, [&](ValueId id) { return is_wide_part(id); })) cuts_[i].reset();
      for (std::size_t k = 0; k < inputs.size() && cuts_[i]; ++k) {
        if (!reads_joined(i, k)) is_needed[data_->entries[inputs[k]].node] = true;
      }
    }
  }

  const GraphData* data_;
  /// For each node.
  std::vector<std::optional<Cut>> cuts_;
  std::vector<bool> is_head_;
  std::int64_t rows_ = 0;
  std::int64_t bytes_ = 0;
  std::int64_t wide_elements_ = INT64_MAX;
};

/// A node's *round* is how often chunks are joined on the way to it. The cut nodes of one round are added chunk by
/// chunk.
class LogitChunker {
 public:
  LogitChunker(const Graph& graph, const ChunkPlan& plan, int count, bool split)
      : data_(&data_of(graph)),
        plan_(&plan),
        patterns_(find_patterns(*data_)),
        rebuild_(graph),
        rounds_(data_->nodes.size()),
        is_done_(rounds_.size()) {
    for (std::size_t i = 0; i < rounds_.size(); ++i) {
      const Node& node = data_->nodes[i];
      if (split && node.origin.phase != Phase::forward) rounds_[i] = rounds_.size();
      for (std::size_t k = 0; k < node.inputs.size(); ++k) {
        const std::size_t before = rounds_[data_->entries[node.inputs[k]].node];
        rounds_[i] = std::max(rounds_[i], before + (plan.reads_joined(i, k) ? 1 : 0));
      }
      if (plan[i]) members_[rounds_[i]].push_back(i);
    }
    // Whole tiles of a product, where a chunk has several.
    const std::int64_t share = ceil_div(plan.rows(), count);
    const std::int64_t length = round_up(share, share < 512 ? 8 : 128);
    for (std::int64_t begin = 0; begin < plan.rows(); begin += length) {
      const std::int64_t end = std::min(begin + length, plan.rows());
      chunks_.emplace_back(*data_, patterns_, rebuild_, end - begin,
                           [begin, end](Value matrix, int axis) { return slice(matrix, axis, begin, end); });
    }
  }

  [[nodiscard]] int count() const { return static_cast<int>(chunks_.size()); }

  [[nodiscard]] Graph run() && {
    for (std::size_t i = 0; i < rounds_.size(); ++i) {
      if (!is_done_[i]) (*plan_)[i] ? add_round(members_.at(rounds_[i])) : keep(i);
    }
    return remove_dead_nodes(std::move(rebuild_).finish());
  }

 private:
  /// Up to this many products are added up in their own type, which at most doubles the error of rounding one. An f32
  /// sum would take back much of the memory that so few chunks save.
  static constexpr int most_narrow_terms = 4;

  void keep(std::size_t node) {
    rebuild_.keep(node);
    is_done_[node] = true;
  }

  /// Adds, ahead of their turn, the other nodes that these depend on.
  void add_ancestors(const std::vector<std::size_t>& members) {
    std::vector<bool> is_needed(members.back() + 1);
    for (const std::size_t i : members) is_needed[i] = true;
    for (std::size_t i = is_needed.size(); i-- > 0;) {
      if (!is_needed[i] || is_done_[i]) continue;
      for (const ValueId input : data_->nodes[i].inputs) is_needed[data_->entries[input].node] = true;
    }
    for (std::size_t i = 0; i < is_needed.size(); ++i) {
      if (is_needed[i] && !is_done_[i] && !(*plan_)[i]) keep(i);
    }
  }

  void add_round(const std::vector<std::size_t>& members) {
    add_ancestors(members);
    // Each node's parts, or its running total alone.
    std::map<std::size_t, Values> results;
    for (MatrixParts& chunk : chunks_) {
      for (const std::size_t i : members) {
        Values& own = results[i];
        if ((*plan_)[i]->contracts) {
          own = {add_to_total(i, chunk, own.empty() ? Value{} : own[0])};
        } else {
          own.push_back(chunk.compute(data_->nodes[i].results[0], (*plan_)[i]->along));
        }
      }
    }
    for (const std::size_t i : members) {
      const Node& node = data_->nodes[i];
      const Inheriting inheriting(rebuild_.to(), node.origin);
      rebuild_.map(i, {reshape(concat(results[i], (*plan_)[i]->along.axis), data_->type(node.results[0]).shape)});
      is_done_[i] = true;
    }
  }

  [[nodiscard]] Value add_to_total(std::size_t index, MatrixParts& chunk, Value total) {
    const Node& node = data_->nodes[index];
    const ChunkPlan::Cut& cut = *(*plan_)[index];
    const TensorType& type = data_->type(node.results[0]);
    const Inheriting inheriting(rebuild_.to(), node.origin);
    const Values operands = chunk.operands_of(node, cut.operands);
    Value sum;
    if (node.op.is_reduction()) {
      const Value terms = is_real(type.dtype) ? widen(operands[0]) : operands[0];
      sum = reduce_matrix(node, terms, *totals_matrix(*data_, node, cut.along));
    } else {
      sum = emit(node.op, operands, type);
      if (!total) return sum;
      if (count() > most_narrow_terms) sum = widen(sum);
    }
    if (total) {
      const Opcode opcode = node.op.is_reduction() ? node.op.reduction().opcode : Opcode::reduce_sum;
      total = cast(total, sum.dtype());
      sum = opcode == Opcode::reduce_sum   ? total + sum
            : opcode == Opcode::reduce_max ? maximum(total, sum)
                                           : minimum(total, sum);
    }
    return map(Place{.frees_operands = true}, &chunk == &chunks_.back() ? cast(sum, type.dtype) : sum);
  }

  const GraphData* data_;
  const ChunkPlan* plan_;
  std::vector<bool> patterns_;
  Rebuild rebuild_;
  /// For each node.
  std::vector<std::size_t> rounds_;
  std::vector<bool> is_done_;
  /// The cut nodes of each round.
  std::map<std::size_t, std::vector<std::size_t>> members_;
  std::vector<MatrixParts> chunks_;
};

TSCHED_API int chunk_logits(Graph& graph, LogitChunks& chunks, bool split) {
  const ChunkPlan plan(data_of(graph));
  chunks.bytes = plan.bytes();
  if (chunks.bytes == 0 || chunks.count == 1) return 0;
  LogitChunker chunker(graph, plan, chunks.count, split);
  const int count = chunker.count();
  graph = std::move(chunker).run();
  return count;
}

}  // namespace tsched::detail

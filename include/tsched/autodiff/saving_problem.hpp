#pragma once

#include <algorithm>
#include <vector>

#include "tsched/algo/min_cut.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/passes/stored_values.hpp"

namespace tsched::detail {

/// A saved mask is stored eight elements to a byte, where a thread has whole bytes to write.
[[nodiscard]] inline bool packs_into_bits(const GraphData& data, ValueId id) {
  const TensorType& type = data.type(id);
  return type.dtype == DType::boolean && data.producer(id).op.has_formula() && type.rank() > 0 &&
         type.shape.back().value() % 8 == 0;
}

/// Rematerialization: the choice of what backward reads from memory and what it computes again, as a graph of values
/// for `min_cut`. Weights are bytes moved. Recomputing inside a fused kernel moves none.
class SavingProblem {
 public:
  explicit SavingProblem(const GraphData& data)
      : data_(&data), seeded_(seeded_nodes(data)), stored_(stored_values(data)), facts_(data.entries.size()) {
    note_regions();
    note_statistics();
  }

  [[nodiscard]] bool is_seeded(std::size_t node) const { return seeded_[node]; }
  [[nodiscard]] std::size_t size() const { return facts_.size(); }

  /// Leaves out the edges into backward's library kernels, whose operands are saved in any case. A fused reader of such
  /// a value is then charged for its own read, so that saving a mask can beat reading the activation again.
  [[nodiscard]] std::vector<ValueId> inputs(std::size_t id) const {
    const std::size_t node = data_->entries[id].node;
    const ValueIds& all = data_->nodes[node].inputs;
    std::vector<ValueId> result(all.begin(), all.end());
    if (seeded_[node] && !data_->nodes[node].op.is_fusible()) {
      std::erase_if(result, [&](ValueId input) { return !never_saved(data_->base_of(input)); });
    }
    return result;
  }

  /// A value that is in memory anyway costs one read to save, and any other a write too.
  [[nodiscard]] algo::CutNode describe(ValueId id) const {
    const Node& node = data_->producer(id);
    if (seeded_[data_->entries[id].node]) return {.side = algo::Side::after};
    const std::int64_t bytes = data_->type(id).bytes();
    if (node.is_source()) {
      const auto* input = node.op.as<ReadInput>();
      const ReadInput::Part part = input != nullptr ? input->part : ReadInput::Part::invariant;
      return {part == ReadInput::Part::own     ? bytes
              : part == ReadInput::Part::slice ? bytes / 2
                                               : 0,
              algo::Side::before};
    }
    if (never_saved(id)) return {};

    const bool costly = !node.op.has_formula() || node.op.taps() > 1;
    const bool in_memory = !node.op.has_formula() || is_stored(id) || facts_[id].is_statistic;
    const bool stays = costly || is_stored(id) || facts_[id].leaves_region || saves(node.origin.policy);
    const std::int64_t once = packs_into_bits(*data_, id) ? bytes / 8 : bytes;
    return {in_memory ? once : 2 * once, stays ? algo::Side::before : algo::Side::either};
  }

  /// For the report: which of the rules in `describe` keeps a value of the partitioned graph.
  [[nodiscard]] const char* why_saved(ValueId id) const {
    const Op& op = data_->producer(id).op;
    if (data_->type(id).dtype == DType::bit) return "it is a mask, at one bit an element";
    if (facts_[id].leaves_region) return "it leaves a checkpoint";
    if (facts_[id].is_statistic) return "it is a reduction's result";
    if (!op.has_formula() || op.taps() > 1) return "it is costly to compute again";
    return is_stored(id) ? "it is written to memory in any case" : "computing it again would not move fewer bytes";
  }

  /// Views and constants have no bytes to save, and tags or a checkpoint region can forbid it.
  [[nodiscard]] bool never_saved(ValueId id) const {
    const Node& node = data_->producer(id);
    if (node.is_source()) return false;
    if (node.op.is_view() || (node.inputs.empty() && node.op.has_formula())) return true;
    if (node.origin.policy != Policy::automatic) return recomputes(node.origin.policy);
    return node.origin.region != 0 && !facts_[id].leaves_region;
  }

  [[nodiscard]] int common_region(int a, int b) const {
    while (a != b) (a > b ? a : b) = data_->region_parents[std::max(a, b)];
    return a;
  }

 private:
  struct Facts {
    /// Another region, or backward outside its own, reads it.
    bool leaves_region = false;
    /// It is a reduction's total, or follows from one at the same size.
    bool is_statistic = false;
  };

  [[nodiscard]] bool is_stored(ValueId id) const { return stored_[id] >= Stored::likely; }

  /// A mean costs no more to store than the sum that it is made from, so the cut can take the finished statistic.
  void note_statistics() {
    for (const Node& node : data_->nodes) {
      if (!node.op.is_fusible()) continue;
      const ValueId id = node.results[0];
      facts_[id].is_statistic =
          node.op.is_reduction() || std::ranges::any_of(node.inputs, [&](ValueId input) {
            return facts_[input].is_statistic && data_->type(input).elements() == data_->type(id).elements();
          });
    }
  }

  void note_regions() {
    for (const Node& node : data_->nodes) {
      if (node.op.is_view() || (node.origin.region == 0 && node.origin.phase == Phase::forward)) continue;
      for (const ValueId input : node.inputs) {
        const ValueId base = data_->base_of(input);
        const int region = data_->producer(base).origin.region;
        if (region != 0 && common_region(region, node.origin.region) == 0) facts_[base].leaves_region = true;
      }
    }
  }

  const GraphData* data_;
  std::vector<bool> seeded_;
  std::vector<Stored> stored_;
  std::vector<Facts> facts_;
};

}  // namespace tsched::detail

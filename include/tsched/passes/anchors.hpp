#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "tsched/ops/arithmetic.hpp"
#include "tsched/passes/evaluate.hpp"

namespace tsched::detail {

/// A value that is computed once, in one kernel. Every other formula is repeated in each kernel that reads it.
/// An anchor is stored only if another kernel reads it.
struct Anchor {
  /// The points at which its formula runs: its own shape, or for a reduction its input's.
  Sizes domain{};
  std::vector<Access> accesses{};
  /// About how many operations each point takes.
  int work = 0;
  /// See `Op::period`.
  Sizes period{};
};

/// For each value, its Anchor if it is one.
using Anchors = std::vector<std::optional<Anchor>>;

class AnchorChooser {
 public:
  /// Without `fuses`, every op but a view or a constant is an anchor.
  AnchorChooser(const GraphData& data, bool fuses)
      : data_(&data),
        fuses_(fuses),
        uses_(data.entries.size()),
        costs_(data.entries.size()),
        anchors_(data.entries.size()) {}

  [[nodiscard]] Anchors run() && {
    for (std::size_t i = data_->nodes.size(); i-- > 0;) note_uses(i);
    for (const Node& node : data_->nodes) {
      if (node.op.is_fusible()) choose(node);
    }
    return std::move(anchors_);
  }

 private:
  /// Longer formulas are cut, which bounds the depth of substitution and the size of a kernel.
  static constexpr int most_work = 96;
  /// A formula this short, that reads no more than it would write, is repeated for each reader.
  static constexpr int trivial_work = 4;
  /// What may be spent on computing an element again for overlapping windows or a broadcast.
  static constexpr int most_repeated_work = 10;

  struct Uses {
    /// Something needs it in memory.
    bool required = false;
    /// Nodes that read it, looking through views and widening casts.
    std::vector<std::size_t> readers{};
    /// How often one reader reads each element.
    double repeats = 1;
    /// The sum of the parts of it that its readers take, which is 1 for slices that do not overlap.
    double coverage = 0;
  };

  /// What it takes to compute a value from memory.
  struct Cost {
    std::vector<ValueId> leaves{};
    int work = 0;
    Sizes period{};
  };

  [[nodiscard]] bool in_memory(ValueId id) const { return anchors_[id] || !data_->producer(id).op.is_fusible(); }

  [[nodiscard]] bool is_transparent(const Node& node) const {
    return node.op.is_view() || (node.op.as<Cast>() != nullptr && bits_of(data_->type(node.results[0]).dtype) >
                                                                      bits_of(data_->type(node.inputs[0]).dtype));
  }

  void note_uses(std::size_t index) {
    const Node& node = data_->nodes[index];
    for (const ValueId input : node.inputs) {
      const ValueId base = data_->base_of(input);
      const Node& producer = data_->producer(base);
      const bool is_saved =
          producer.origin.phase == Phase::forward && node.origin.phase != Phase::forward && !producer.inputs.empty();
      uses_[base].required |= !node.op.is_fusible() || is_saved;
      if (!node.op.is_fusible()) continue;
      const Uses& own = uses_[node.results[0]];
      Uses& uses = uses_[input];
      const bool see_through = is_transparent(node) && !own.required;
      const auto elements = [&](ValueId id) { return static_cast<double>(data_->type(id).elements()); };
      const double spread = node.op.taps() * elements(node.results[0]) / elements(input);
      // A broadcast along rows is computed outside the loop over them, so it counts as a few repeats and not as all.
      const double repeats = node.op.taps() > 1 ? spread : spread > 1 && node.op.is_view() ? 1.25 : 1;
      uses.coverage += see_through ? own.coverage * spread : 1;
      uses.repeats = std::max(uses.repeats, repeats * (see_through ? own.repeats : 1));
      for (const std::size_t reader : see_through ? own.readers : std::vector{index}) {
        if (uses.readers.size() < 2 && std::ranges::find(uses.readers, reader) == uses.readers.end())
          uses.readers.push_back(reader);
      }
    }
  }

  void choose(const Node& node) {
    const ValueId id = node.results[0];
    Cost& cost = costs_[id];
    cost.work = is_transparent(node) || node.inputs.empty() ? 0 : 3 * node.op.taps() - 2;
    cost.period = node.op.period();
    for (const ValueId input : node.inputs) {
      const Cost part = in_memory(input) ? Cost{{input}} : costs_[input];
      cost.work += part.work * node.op.taps();
      const bool same_points = node.op.is_reduction() || data_->type(input).shape == data_->type(id).shape;
      if (cost.period.empty() && same_points) cost.period = part.period;
      for (const ValueId leaf : part.leaves) {
        if (std::ranges::find(cost.leaves, leaf) == cost.leaves.end()) cost.leaves.push_back(leaf);
      }
    }
    if (node.op.is_view() || !(node.op.is_reduction() || is_worth_keeping(id))) return;
    Anchor anchor{data_->type(node.op.is_reduction() ? node.inputs[0] : id).sizes(), {}, cost.work, cost.period};
    anchor.accesses = AccessFinder(*data_, [this](ValueId value) { return in_memory(value); }).find(id);
    anchors_[id] = std::move(anchor);
  }

  [[nodiscard]] bool is_worth_keeping(ValueId id) const {
    const Uses& uses = uses_[id];
    const Cost& cost = costs_[id];
    if (uses.required || cost.work > most_work || (!fuses_ && !cost.leaves.empty())) return true;
    if (is_transparent(data_->producer(id))) return false;
    if (uses.repeats > 1 && cost.work * uses.repeats > most_repeated_work) return true;
    if (uses.readers.size() < 2 || uses.coverage <= 1) return false;
    const TensorType& type = data_->type(id);
    std::int64_t read = 0;
    for (const ValueId leaf : cost.leaves) {
      read += std::min(data_->type(leaf).elements(), type.elements()) * bits_of(data_->type(leaf).dtype);
    }
    return cost.work > trivial_work || 4 * read > 5 * type.elements() * bits_of(type.dtype);
  }

  const GraphData* data_;
  bool fuses_;
  std::vector<Uses> uses_;
  std::vector<Cost> costs_;
  Anchors anchors_;
};

}  // namespace tsched::detail

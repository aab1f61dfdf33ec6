#pragma once

#include <algorithm>

#include "tsched/fusion/anchors.hpp"
#include "tsched/ops/arithmetic.hpp"
#include "tsched/ops/conv/depthwise.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/ops/norm/moments.hpp"
#include "tsched/ops/place.hpp"
#include "tsched/passes/stored_values.hpp"

namespace tsched::detail {

class AnchorChooser {
 public:
  AnchorChooser(const GraphData& data, bool fuses)
      : data_(&data),
        fuses_(fuses),
        stored_(stored_and_saved_values(data)),
        uses_(data.entries.size()),
        costs_(data.entries.size()),
        anchors_(data.entries.size()) {}

  [[nodiscard]] Anchors run() && {
    for (int segment = 0; const Node& node : data_->nodes)
      segments_.push_back(!node.op.is_fusible() && !node.is_source() && !node.is_effect() ? segment++ : segment);
    for (std::size_t i = data_->nodes.size(); i-- > 0;) note_uses(i);
    for (const Node& node : data_->nodes) {
      if (node.op.is_fusible()) choose(node);
    }
    return std::move(anchors_);
  }

 private:
  /// Longer formulas are cut, which bounds the depth of substitution and the size of a kernel.
  static constexpr int most_work = 96;
  /// Views take no work, so their depth is bounded apart.
  static constexpr int most_depth = 256;
  /// A formula this short, that reads no more than it would write, is repeated for each reader.
  static constexpr int trivial_work = 4;
  /// The most work for each element, repeats included, where overlapping windows or a broadcast read it more than once.
  static constexpr int most_repeated_work = 10;
  /// A running sum may keep this many times its own bytes in memory, or any number of tiny terms.
  static constexpr std::int64_t most_held = 3;
  static constexpr std::int64_t trivial_bytes = 64 << 10;

  /// Stencils on one source count as one reader, since they will share a kernel. A pivot reads next to nothing.
  static constexpr std::size_t any_stencil = SIZE_MAX;

  struct Uses {
    /// Nodes that read it, looking through views and widening casts.
    std::vector<std::size_t> readers{};
    /// How often one reader reads each element.
    double repeats = 1;
    /// The sum of the parts of it that its readers take, which is 1 for slices that do not overlap.
    double coverage = 0;
    /// The segment of its last reader.
    int until = 0;
    /// How many terms are added to it in later segments, before the sum must be stored.
    int later_terms = 0;
    bool feeds_stencil = false;
  };

  /// What it takes to compute a value from memory.
  struct Cost {
    std::vector<ValueId> leaves{};
    int work = 0;
    Sizes period{};
    int depth = 0;
    bool is_rare = false;
  };

  [[nodiscard]] bool must_store(ValueId id) const { return stored_[id] >= Stored::result; }
  [[nodiscard]] bool in_memory(ValueId id) const { return anchors_[id] || !data_->producer(id).op.is_fusible(); }

  [[nodiscard]] bool is_transparent(const Node& node) const {
    return node.op.is_view() || (node.op.as<Cast>() != nullptr && bits_of(data_->type(node.results[0]).dtype) >
                                                                      bits_of(data_->type(node.inputs[0]).dtype));
  }

  void note_uses(std::size_t index) {
    const Node& node = data_->nodes[index];
    for (const ValueId& input : node.inputs) {
      const bool is_staged =
          (node.op.is_stencil() || node.op.as<DepthwisePivot>() != nullptr) && &input == node.inputs.data();
      const ValueId base = data_->base_of(input);
      if (!node.op.is_view()) uses_[base].until = std::max(uses_[base].until, segments_[index]);
      if (!node.op.is_fusible()) continue;
      const Uses& own = uses_[node.results[0]];
      Uses& uses = uses_[input];
      const bool see_through = is_transparent(node) && !must_store(node.results[0]);
      const auto elements = [&](ValueId id) { return static_cast<double>(data_->type(id).elements()); };
      const double spread = node.op.taps() * elements(node.results[0]) / elements(input);
      // A broadcast along rows is computed outside the loop over them, so it counts as a few repeats and not as all.
      const double repeats = is_staged ? 1 : node.op.taps() > 1 ? spread : spread > 1 && node.op.is_view() ? 1.25 : 1;
      const bool adds_later = node.op.as<Add>() != nullptr && segments_[index] > segments_[data_->entries[base].node];
      const int beyond = must_store(node.results[0]) || node.op.is_reduction() ? 0 : own.later_terms;
      uses.later_terms = std::max(uses.later_terms, beyond + (adds_later ? 1 : 0));
      uses.feeds_stencil = uses.feeds_stencil || is_staged || (see_through && own.feeds_stencil);
      uses.coverage += see_through ? own.coverage * spread : 1;
      uses.repeats = std::max(uses.repeats, repeats * (see_through ? own.repeats : 1));
      for (const std::size_t reader : see_through ? own.readers : std::vector{is_staged ? any_stencil : index}) {
        if (uses.readers.size() < 2 && std::ranges::find(uses.readers, reader) == uses.readers.end())
          uses.readers.push_back(reader);
      }
    }
  }

  /// A concatenation tests each part in turn, so its work grows with their number.
  [[nodiscard]] int own_work(const Node& node) const {
    if (is_transparent(node) || node.inputs.empty()) return 0;
    if (node.op.as<Concat>() != nullptr) return std::max(1, 4 * (static_cast<int>(node.inputs.size()) - 4));
    return 3 * node.op.taps() - 2;
  }

  void choose(const Node& node) {
    const ValueId id = node.results[0];
    Cost& cost = costs_[id];
    cost.work = own_work(node);
    cost.period = node.op.period();
    for (const ValueId input : node.inputs) {
      const Cost part = in_memory(input) ? Cost{{input}} : costs_[input];
      cost.work += part.work * node.op.taps();
      cost.depth = std::max(cost.depth, part.depth + 1);
      const bool same_points = node.op.is_reduction() || data_->type(input).shape == data_->type(id).shape;
      if (cost.period.empty() && same_points) cost.period = part.period;
      for (const ValueId leaf : part.leaves) {
        if (std::ranges::find(cost.leaves, leaf) == cost.leaves.end()) cost.leaves.push_back(leaf);
      }
    }
    const auto is_rare = [&](ValueId input) { return !in_memory(input) && costs_[input].is_rare; };
    cost.is_rare = node.op.as<RareDistance>() != nullptr || std::ranges::any_of(node.inputs, is_rare);
    if (node.op.is_view() || !(node.op.is_reduction() || is_worth_keeping(id))) return;
    Anchor anchor{
        data_->type(node.op.is_reduction() ? node.inputs[0] : id).sizes(), {}, cost.work, cost.period, cost.depth};
    anchor.segment = segments_[data_->entries[id].node];
    anchor.frees_operands =
        node.op.same_as(Place{.frees_operands = true}) || (!node.op.is_reduction() && holds_many_terms(id));
    anchor.is_rare = node.op.is_reduction() && cost.is_rare;
    const bool sums_terms = node.op.is_reduction() && !in_memory(node.inputs[0]) && is_terms(node.inputs[0]) &&
                            node.op.reduction() == Reduction{Opcode::reduce_sum, {1, 2, 3}};
    if (sums_terms || (node.op.is_stencil() && !is_terms(id))) {
      read_through_stencil(anchor, id, sums_terms ? data_->producer(node.inputs[0]) : node);
    } else {
      anchor.accesses = accesses_of(id);
    }
    anchors_[id] = std::move(anchor);
  }

  [[nodiscard]] std::vector<Access> accesses_of(ValueId id, std::optional<ValueId> stop = {}) const {
    return AccessFinder(*data_, [&](ValueId value) { return value == stop || in_memory(value); }).find(id);
  }

  /// Whether it is a stencil with a batch of images for each tap, which is there only to be summed.
  [[nodiscard]] bool is_terms(ValueId id) const {
    return data_->producer(id).op.is_stencil() && data_->type(id).rank() == 5;
  }

  /// The source is computed once for each element, so its formula is followed once, and not for each tap.
  void read_through_stencil(Anchor& anchor, ValueId id, const Node& stencil) const {
    const ValueId source = stencil.inputs[0];
    anchor.stencil = {source, stencil.op.stencil_step(), stencil.op.period()};
    anchor.taps = stencil.op.taps();
    anchor.accesses = accesses_of(id, source);
    std::erase_if(anchor.accesses, [&](const Access& access) { return access.value == source; });
    if (is_terms(stencil.results[0])) {
      anchor.taps = anchor.unrolled = anchor.domain[0];
      anchor.domain.erase(anchor.domain.begin());
      for (Access& access : anchor.accesses) {
        if (!access.layout) continue;
        access.layout->sizes = anchor.domain;
        access.layout->strides.erase(access.layout->strides.begin());
      }
    }
    for (const Access& access : in_memory(source) ? std::vector<Access>{{source}} : accesses_of(source))
      anchor.accesses.push_back({access.value});
    if (!in_memory(source) || data_->type(source).sizes() != anchor.domain) return;
    // A sibling that reads the source pixel by pixel, such as a bias's gradient, can take it from the same tile.
    anchor.accesses.push_back({source, Layout::packed(anchor.domain)});
    for (std::size_t axis = 0; axis < anchor.domain.size(); ++axis)
      anchor.accesses.back().layout->strides[axis] *= anchor.domain[axis] == 1 ? 0 : 1;
  }

  /// If a running sum is computed only by its last reader, all its terms stay in memory until then. Storing it pays
  /// once those are several times its size, and at least two more are to come.
  [[nodiscard]] bool holds_many_terms(ValueId id) const {
    const int segment = segments_[data_->entries[id].node];
    if (uses_[id].until <= segment || uses_[id].later_terms < 2) return false;
    std::int64_t held = 0;
    for (const ValueId leaf : costs_[id].leaves) {
      if (uses_[leaf].until <= segment && !data_->producer(leaf).is_source()) held += data_->type(leaf).bytes();
    }
    return held > trivial_bytes && held > most_held * data_->type(id).bytes();
  }

  /// Whether it reads a computed value for each row, as a layer norm does. The kernel that makes those has the row at
  /// hand.
  [[nodiscard]] bool follows_row_totals(ValueId id) const {
    const Sizes sizes = data_->type(id).sizes();
    return sizes.size() > 1 && std::ranges::any_of(costs_[id].leaves, [&](ValueId leaf) {
             return anchors_[leaf] && data_->type(leaf).elements() * sizes.back() == product(sizes) &&
                    data_->type(leaf).rank() > 1 && data_->type(leaf).sizes().back() == 1 && sizes.back() > 1;
           });
  }

  [[nodiscard]] bool is_worth_keeping(ValueId id) const {
    const Uses& uses = uses_[id];
    const Cost& cost = costs_[id];
    if (data_->producer(id).op.is_stencil()) return must_store(id) || !is_terms(id);
    if (must_store(id) || cost.work > most_work || cost.depth > most_depth || (!fuses_ && !cost.leaves.empty()))
      return true;
    if (is_transparent(data_->producer(id))) return false;
    if (holds_many_terms(id) || (uses.repeats > 1 && cost.work * uses.repeats > most_repeated_work)) return true;
    if (uses.feeds_stencil && follows_row_totals(id)) return true;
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
  std::vector<Stored> stored_;
  /// For each node, how many library kernels come before it.
  std::vector<int> segments_;
  std::vector<Uses> uses_;
  std::vector<Cost> costs_;
  Anchors anchors_;
};

TSCHED_API Anchors choose_anchors(const GraphData& data, bool fuses) { return AnchorChooser(data, fuses).run(); }

}  // namespace tsched::detail

#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>

#include "tsched/fusion/fuse.hpp"
#include "tsched/fusion/merge_order.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/ops/place.hpp"

namespace tsched::detail {

/// Merges anchors into groups, greedily, wherever one kernel can compute both and saves memory traffic by it.
class Fuser {
 public:
  Fuser(const GraphData& data, bool fuses)
      : data_(&data), seeded_(seeded_nodes(data)), unit_of_(data.nodes.size()), concat_of_(data.entries.size()) {
    fusion_.anchors = choose_anchors(data, fuses);
    fusion_.enabled = fuses;
    for (std::size_t i = 0; i < data.nodes.size(); ++i) {
      const Node& node = data.nodes[i];
      waits_for_gradient_ = waits_for_gradient_ || (node.is_source() && seeded_[i]);
      Unit unit{i};
      std::vector<std::size_t> reads;
      if (!node.op.is_fusible()) {
        for (const ValueId input : node.inputs) reads.push_back(unit_of(data.base_of(input)));
        if (node.op.as<Assemble>() != nullptr) {
          for (const ValueId part : node.inputs) concat_of_[part] = i;
        }
      } else if (const std::optional<Anchor>& anchor = fusion_.anchors[node.results[0]]) {
        unit.group =
            Group{{node.results[0]}, anchor->domain, node.op.is_reduction() ? node.op.reduction().axes : Axes{}};
        if (anchor->unrolled > 0) unit.group->axes = pixel_axes;
        for (const Access& access : anchor->accesses) reads.push_back(unit_of(access.value));
      } else {
        continue;
      }
      unit_of_[i] = order_.add(reads, seeded_[i] && !unit.group);
      units_.push_back(std::move(unit));
    }
  }

  [[nodiscard]] Fusion run() && {
    if (fusion_.enabled) {
      // First, since a merge of two small kernels could put one of them between a loss and its gradient.
      merge_with_producers(Producers::of_another_phase);
      merge_siblings(Siblings::reductions);
      merge_with_producers(Producers::in_epilogues);
      merge_with_producers(Producers::all);
      merge_siblings(Siblings::all);
      merge_with_producers(Producers::all);
    }
    for (const std::size_t unit : order_.leaders()) fusion_.units.push_back(std::move(units_[unit]));
    return std::move(fusion_);
  }

 private:
  enum class Producers : std::uint8_t { of_another_phase, in_epilogues, all };
  enum class Siblings : std::uint8_t { reductions, all };

  // Limits that keep a kernel in its registers.
  static constexpr std::size_t most_members = 48;
  static constexpr int most_reductions = 12;
  static constexpr int most_stages = 3;
  static constexpr std::int64_t least_shared_elements = 1 << 20;
  static constexpr std::int64_t most_taps = 128;
  /// Of a stencil whose samples are computed tap by tap.
  static constexpr int most_sampled_work = 400;
  static inline const Axes pixel_axes{0, 1, 2};
  /// Substituting members into each other recurses, so this bounds the stack.
  static constexpr int most_depth = 1024;

  [[nodiscard]] std::size_t unit_of(ValueId id) const { return order_.leader(unit_of_[data_->entries[id].node]); }

  void merge_with_producers(Producers which) {
    for (ValueId id = 0; id < fusion_.anchors.size(); ++id) {
      if (!fusion_.anchors[id]) continue;
      for (const Access& access : fusion_.anchors[id]->accesses) {
        if (!fusion_.anchors[access.value]) continue;
        const bool crosses = data_->producer(access.value).origin.phase != data_->producer(id).origin.phase;
        if (which == Producers::all || (which == Producers::in_epilogues ? suit_epilogue(access.value, id) : crosses))
          try_merge(access.value, id);
      }
    }
  }

  /// Whether one is a formula of a 16-bit matrix product, and the other adds up its columns. A layer norm's gradient
  /// has sums along both rows and columns. Grouped so, one kind is an epilogue's, and the other its own kernel's.
  [[nodiscard]] bool suit_epilogue(ValueId formula, ValueId total) const {
    const Op& op = data_->producer(total).op;
    if (!op.is_reduction() || data_->producer(formula).op.is_reduction()) return false;
    const Sizes& domain = fusion_.anchors[total]->domain;
    return product(domain) > domain.back() && data_->type(total).elements() == domain.back() &&
           op.reduction().axes.back() + 1 < std::ssize(domain) &&
           std::ranges::any_of(fusion_.anchors[formula]->accesses, [&](const Access& access) {
             return data_->producer(access.value).op.as<op::MatMul>() != nullptr &&
                    is_half(data_->type(access.value).dtype) && access.layout && access.layout->is_packed();
           });
  }

  /// Sibling fusion: merges anchors that read a large tensor in the same way, so that it is read once.
  void merge_siblings(Siblings which) {
    std::map<ValueId, std::vector<std::pair<ValueId, const Access*>>> readers;
    for (ValueId id = 0; id < fusion_.anchors.size(); ++id) {
      const std::optional<Anchor>& anchor = fusion_.anchors[id];
      if (!anchor || (which == Siblings::reductions && !data_->producer(id).op.is_reduction())) continue;
      // Two gathers from one tensor may share no element, and once merged both would wait for this one's transfer.
      const bool follows_transfer = std::ranges::any_of(anchor->accesses, [&](const Access& access) {
        return !data_->producer(access.value).op.traits().channel.empty();
      });
      for (const Access& access : anchor->accesses) {
        if (follows_transfer && !access.layout) continue;
        if (4 * data_->type(access.value).elements() < product(anchor->domain) || product(anchor->domain) == 1)
          continue;
        auto& earlier = readers[access.value];
        constexpr std::size_t most_tries = 32;
        for (std::size_t k = earlier.size(); k > 0 && k + most_tries > earlier.size(); --k) {
          if (access.same_as(*earlier[k - 1].second) && try_merge(earlier[k - 1].first, id)) break;
        }
        earlier.emplace_back(id, &access);
      }
    }
  }

  /// Only anchors of one phase may share a kernel. The exception is a large loss and its gradient, which are neighbours
  /// and read the same tensor.
  [[nodiscard]] bool phases_may_merge(ValueId a, ValueId b) const {
    const Node& first = data_->producer(a);
    const Node& second = data_->producer(b);
    if (first.origin.phase == second.origin.phase) return true;
    if (waits_for_gradient_) return false;
    const Sizes& domain = fusion_.anchors[b]->domain;
    return first.origin.phase == Phase::forward && first.op.is_reduction() && second.origin.phase == Phase::backward &&
           seeded_[data_->entries[b].node] && fusion_.anchors[a]->domain == domain &&
           product(domain) >= least_shared_elements;
  }

  bool try_merge(ValueId a, ValueId b) {
    std::size_t early = unit_of(a);
    std::size_t late = unit_of(b);
    if (early == late || !phases_may_merge(a, b)) return false;
    if (order_.precedes(late, early)) std::swap(early, late);
    std::optional<Group> merged = joined(*units_[early].group, *units_[late].group);
    // Where forward and backward alternate, as over chunks of logits, backward's products must not come to wait for the
    // rest of forward.
    const bool is_forward = data_->nodes[units_[late].node].origin.phase == Phase::forward;
    if (!merged || !order_.try_merge(early, late, is_forward)) return false;
    units_[late] = {data_->entries[merged->members.back()].node, std::move(merged)};
    return true;
  }

  /// Beside the limits above, a kernel writes into at most one concatenation, whose whole buffer is live from then on.
  [[nodiscard]] bool is_within_limits(const std::vector<ValueId>& members) const {
    int reductions = 0;
    int depth = 0;
    std::set<std::size_t> concatenations;
    for (const ValueId id : members) {
      const Anchor& anchor = *fusion_.anchors[id];
      if (anchor.frees_operands && anchor.segment < fusion_.anchors[members.back()]->segment) return false;
      reductions += data_->producer(id).op.is_reduction() ? 1 : 0;
      depth += anchor.depth;
      if (concat_of_[id]) concatenations.insert(*concat_of_[id]);
    }
    return members.size() <= most_members && reductions <= most_reductions && depth <= most_depth &&
           concatenations.size() <= 1;
  }

  /// A sweep that is usually skipped reads nothing, so sharing its kernel would only force a reduction's tiling on
  /// others.
  [[nodiscard]] bool mixes_rare_sweeps(const Group& group) const {
    return fusion_.is_rare(group) && std::ranges::any_of(group.members, [&](ValueId id) {
             return fusion_.anchors[id]->domain == group.domain && !fusion_.anchors[id]->is_rare;
           });
  }

  [[nodiscard]] std::optional<Group> joined(const Group& a, const Group& b) const {
    if (a.axes.empty() == b.axes.empty() && (a.domain != b.domain || a.axes != b.axes)) return std::nullopt;
    Group group = a.axes.empty() ? b : a;
    group.members.clear();
    std::ranges::merge(a.members, b.members, std::back_inserter(group.members));
    if (!is_within_limits(group.members) || mixes_rare_sweeps(group)) return std::nullopt;
    const std::map<ValueId, int> stages = fusion_.stages(*data_, group);
    if (!suits_stencil(group, stages)) return std::nullopt;
    const auto fits_in = [&](ValueId id) { return stages.at(id) <= most_stages && fits(group, id, stages); };
    return std::ranges::all_of(group.members, fits_in) ? std::optional(group) : std::nullopt;
  }

  /// A kernel with a stencil has one source and one sweep, and its totals are sums over the pixels: see `Region`.
  [[nodiscard]] bool suits_stencil(const Group& group, const std::map<ValueId, int>& stages) const {
    const std::optional<StencilRead> stencil = fusion_.stencil_of(group);
    if (!stencil) return true;
    std::int64_t taps = 0;
    int stencils = 0;
    for (const ValueId id : group.members) {
      const Anchor& anchor = *fusion_.anchors[id];
      const Op& op = data_->producer(id).op;
      const DType type = data_->type(id).dtype;
      taps += anchor.taps;
      stencils += anchor.stencil ? 1 : 0;
      if (type == DType::bit || (anchor.stencil && (anchor.stencil != stencil || anchor.domain != group.domain)))
        return false;
      if (anchor.domain == group.domain && stages.at(id) > (op.is_reduction() ? 1 : 0)) return false;
      if (op.is_reduction() && (op.reduction().opcode != Opcode::reduce_sum || arithmetic_type(type) != DType::f32))
        return false;
    }
    return (stencils == 1 || taps <= most_taps) && (group.axes.empty() || group.axes == pixel_axes);
  }

  /// Whether a thread has at hand every value that this member reads from the others.
  [[nodiscard]] bool fits(const Group& group, ValueId id, const std::map<ValueId, int>& stages) const {
    const Anchor& anchor = *fusion_.anchors[id];
    Sizes totals = group.domain;
    for (const int axis : group.axes) totals[axis] = 1;
    const bool sweeps = anchor.domain == group.domain;
    if (!sweeps && (product(anchor.domain) != product(totals) || data_->type(id).dtype == DType::bit)) return false;

    Sizes total_strides = packed_strides(totals);
    for (std::size_t axis = 0; axis < totals.size(); ++axis) total_strides[axis] *= totals[axis] == 1 ? 0 : 1;
    return std::ranges::all_of(anchor.accesses, [&](const Access& access) {
      if (!group.has(access.value)) return true;
      const Anchor& read = *fusion_.anchors[access.value];
      if (!access.layout || read.unrolled > 0) return false;
      const Layout& layout = *access.layout;
      if (!fusion_.is_per_element(*data_, group, access.value)) {
        return sweeps ? layout.strides == total_strides && layout.offset == 0 : layout.is_packed();
      }
      if (sweeps && layout.is_packed()) return true;
      if (read.stencil && read.work > most_sampled_work) return false;
      // One sample for each total, such as batch norm's pivot, is cheap to compute a second time.
      const auto is_fixed = [&](int axis) { return !sweeps || layout.strides[axis] == 0; };
      return !group.axes.empty() && stages.at(access.value) == 0 && std::ranges::all_of(group.axes, is_fixed);
    });
  }

  const GraphData* data_;
  std::vector<bool> seeded_;
  /// A gradient comes from outside, so forward must be able to end before backward starts.
  bool waits_for_gradient_ = false;
  Fusion fusion_;
  std::vector<Unit> units_;
  MergeOrder order_;
  /// For each node, the unit that it started as.
  std::vector<std::size_t> unit_of_;
  /// For each value that is written as a part of a concatenation, that node.
  std::vector<std::optional<std::size_t>> concat_of_;
};

TSCHED_API Fusion fuse(const Graph& graph, bool enabled) { return Fuser(data_of(graph), enabled).run(); }

}  // namespace tsched::detail

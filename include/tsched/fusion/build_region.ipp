#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "tsched/fusion/build_region.hpp"

namespace tsched::detail {

class RegionBuilder final : public Evaluator {
 public:
  RegionBuilder(const GraphData& graph, const Fusion& fusion, const StorageMap& storage, const Group& group,
                DType index_type)
      : Evaluator(graph, index_type),
        fusion_(&fusion),
        storage_(&storage),
        group_(&group),
        stages_(fusion.stages(graph, group)),
        stencil_(fusion.stencil_of(group)) {
    region_.index_type = index_type;
    region_.is_rare = fusion.is_rare(group);
    stencil_ ? lay_out_stencil() : lay_out_loops();
  }

  [[nodiscard]] Region build() && {
    for (const ValueId id : group_->members) {
      const std::optional<Storage>& storage = (*storage_)[id];
      if (!storage) continue;
      const bool per_element = fusion_->is_per_element(data(), *group_, id);
      for (const Coordinates& at : per_element ? points_ : lane_points(id)) {
        const int value = id_of(in_stage(stages_.at(id), id, at).to(data().type(id).dtype));
        const std::optional<Scalar> guard = per_element ? inside(at, group_->domain) : std::nullopt;
        region_.stores.push_back({slot_of(id), id_of(offset_in(storage->layout, at).scalar()), value, stages_.at(id),
                                  per_element, guard ? id_of(*guard) : -1});
      }
    }
    keep_live_code();
    return std::move(region_);
  }

 private:
  /// A formula that reads or writes by channel runs as rows of channels, so that what is per channel is computed once.
  [[nodiscard]] Axes row_axes() const {
    if (!group_->axes.empty()) return group_->axes;
    const Sizes& domain = group_->domain;
    bool is_flat = true;
    for (const ValueId id : group_->members) {
      is_flat = is_flat && (!(*storage_)[id] || (*storage_)[id]->layout.is_packed());
      for (const Access& access : fusion_->anchors[id]->accesses) {
        is_flat =
            is_flat && (data().type(access.value).elements() == 1 || (access.layout && access.layout->is_packed()));
      }
    }
    const bool by_channel =
        !is_flat && domain.size() > 1 && domain.back() % 4 == 0 && product(domain) >= 64 * domain.back();
    Axes axes;
    for (int axis = 0; axis < std::ssize(domain) - (by_channel ? 1 : 0); ++axis) axes.push_back(axis);
    return axes;
  }

  /// A row is one whole period of a strided formula, if that is small. Each of its points then reads only the windows
  /// that cover it, and they share those loads. The last may hang over the edge, if it has channels and only sums.
  [[nodiscard]] Sizes block_of(const Axes& axes) const {
    constexpr std::int64_t most_points = 4;
    const Sizes& domain = group_->domain;
    Sizes block(domain.size(), 1);
    if (group_->is_pointwise) return block;
    const auto takes_extreme = [&](ValueId id) {
      const Op& op = data().producer(id).op;
      return op.is_reduction() && op.reduction().opcode != Opcode::reduce_sum;
    };
    const bool may_overhang = !axes.empty() && axes.back() + 1 < std::ssize(domain) && domain.back() > 1 &&
                              std::ranges::none_of(group_->members, takes_extreme);
    for (const ValueId id : group_->members) {
      const Anchor& anchor = *fusion_->anchors[id];
      if (anchor.domain != domain || anchor.period.size() != domain.size() || product(anchor.period) > most_points)
        continue;
      for (const int axis : axes) {
        const std::int64_t period = anchor.period[axis];
        block[axis] = domain[axis] > period && (may_overhang || domain[axis] % period == 0) ? period : 1;
      }
    }
    return block;
  }

  void lay_out_loops() {
    const Sizes& domain = group_->domain;
    const Axes axes = row_axes();
    std::vector<int> loop_of(domain.size(), Region::inner_variable);
    bool is_trailing = true;
    for (int axis = static_cast<int>(domain.size()); axis-- > 0;) {
      const bool is_row = domain[axis] > 1 && std::ranges::binary_search(axes, axis);
      is_trailing = is_trailing && !is_row;
      loop_of[axis] = is_row ? Region::row_variable : is_trailing ? Region::inner_variable : Region::outer_variable;
    }
    const Sizes block = block_of(axes);
    std::array<Sizes, 3> sizes;
    for (std::size_t axis = 0; axis < domain.size(); ++axis)
      sizes[loop_of[axis]].push_back(ceil_div(domain[axis], block[axis]));
    std::array<Coordinates, 3> parts;
    for (const int loop : {0, 1, 2}) parts[loop] = coordinates_of(variable(loop, product(sizes[loop])), sizes[loop]);
    std::array<std::size_t, 3> used{};
    Coordinates corner;
    for (const int loop : loop_of) corner.push_back(parts[loop][used[loop]++] * block[corner.size()]);
    set_points(corner, block);

    region_.outer = product(sizes[Region::outer_variable]);
    region_.rows = product(sizes[Region::row_variable]);
    region_.inner = product(sizes[Region::inner_variable]);
    lane_ = variable(Region::outer_variable, region_.outer) * region_.inner +
            variable(Region::inner_variable, region_.inner);
  }

  void set_points(const Coordinates& corner, const Sizes& block) {
    region_.points = product(block);
    for (std::int64_t i = 0; i < region_.points; ++i) {
      Coordinates& point = points_.emplace_back(coordinates_of(Index(algebra(), {i}), block));
      for (std::size_t axis = 0; axis < point.size(); ++axis) point[axis] = point[axis] + corner[axis];
    }
  }

  /// A row is always a whole period, so that taps lie at constant distances. The last may hang over the edge.
  void lay_out_stencil() {
    const Sizes& domain = group_->domain;
    const TensorType& source = data().type(stencil_->source);
    const Sizes block = stencil_->period.empty() ? Sizes(4, 1) : stencil_->period;
    Stencil& stencil = region_.stencil.emplace();
    stencil.down = {ceil_div(domain[1], block[1]), source.sizes()[1], stencil_->step[0]};
    stencil.across = {ceil_div(domain[2], block[2]), source.sizes()[2], stencil_->step[1]};
    region_.rows = domain[0] * stencil.down.grid * stencil.across.grid;
    region_.inner = domain[3];

    lane_ = variable(Region::inner_variable, region_.inner);
    const Index image = variable(Region::image_variable, domain[0]);
    const Index line = variable(Region::line_variable, stencil.down.grid);
    const Index column = variable(Region::column_variable, stencil.across.grid);
    set_points({image, line * block[1], column * block[2], *lane_}, block);
    const Coordinates pixel{image, variable(Region::source_line_variable, stencil.down.source),
                            variable(Region::source_column_variable, stencil.across.source), *lane_};
    stencil.source = id_of(value_at(stencil_->source, pixel).to(source.dtype));
    tap_origin_ = {image, line * stencil.down.step, column * stencil.across.step, *lane_};
  }

  std::optional<Scalar> fetch_tap(ValueId source, const Coordinates& at) override {
    if (tap_origin_.empty() || source != stencil_->source || at[0] != tap_origin_[0] || at[3] != tap_origin_[3])
      return std::nullopt;
    const LinearForm down = (at[1] - tap_origin_[1]).form();
    const LinearForm across = (at[2] - tap_origin_[2]).form();
    if (!down.terms.empty() || !across.terms.empty()) return std::nullopt;
    const auto [tap, added] = taps_.try_emplace({down.constant, across.constant}, std::ssize(taps_));
    if (added) {
      region_.stencil->down.distances.push_back(down.constant);
      region_.stencil->across.distances.push_back(across.constant);
    }
    return record(code(), {.opcode = Opcode::variable,
                           .type = data().type(source).dtype,
                           .immediate = Region::first_tap_variable + tap->second});
  }

  /// The elements of a member that are one lane's.
  [[nodiscard]] std::vector<Coordinates> lane_points(ValueId id) const {
    std::vector<Coordinates> points;
    for (std::int64_t i = 0; i < std::max<std::int64_t>(fusion_->anchors[id]->unrolled, 1); ++i)
      points.push_back(coordinates_of(*lane_ + i * region_.lanes(), data().type(id).sizes()));
    return points;
  }

  /// Whether a stored member is computed or read back depends on the stage that asks.
  Scalar in_stage(int stage, ValueId id, const Coordinates& at) {
    const int outer = std::exchange(stage_, stage);
    if (outer != stage) forget_values();
    const Scalar value = value_at(id, at);
    if (outer != stage) forget_values();
    stage_ = outer;
    return value;
  }

  std::optional<Scalar> fetch(ValueId id, const Coordinates& at) override {
    const Node& node = data().producer(id);
    if (!tap_origin_.empty() && id == stencil_->source && at == tap_origin_ &&
        data().type(id).sizes() == group_->domain)
      return fetch_tap(id, at);
    if (!group_->has(id)) {
      if (node.op.is_fusible() && !fusion_->anchors[id]) return std::nullopt;
      return load(slot_of(id), data().type(id).dtype, (*storage_)[id]->layout, at);
    }
    if (node.op.is_reduction())
      return total_of(id, fusion_->anchors[id]->unrolled > 0 ? Coordinates{at[0]} : Coordinates{});
    const bool is_stored = (*storage_)[id] && stages_.at(id) < stage_ && region_.rows > 1 &&
                           fusion_->is_per_element(data(), *group_, id) &&
                           std::ranges::find(points_, at) != points_.end();
    if (!is_stored) return std::nullopt;
    return load(slot_of(id), data().type(id).dtype, (*storage_)[id]->layout, at);
  }

  [[nodiscard]] static bool is_zero(Scalar x) {
    return instruction_of(x).opcode == Opcode::constant && instruction_of(x).immediate == 0;
  }

  [[nodiscard]] static Scalar fold(Opcode reduction, Scalar a, Scalar b) {
    if (reduction != Opcode::reduce_sum) return reduction == Opcode::reduce_max ? maximum(a, b) : minimum(a, b);
    return is_zero(a) ? b : is_zero(b) ? a : a + b;
  }

  /// `unrolled` has the coordinate that the terms have before the domain's, if any.
  Scalar total_of(ValueId id, const Coordinates& unrolled) {
    const std::pair key(id, unrolled.empty() ? 0 : unrolled[0].form().constant);
    if (const auto known = totals_.find(key); known != totals_.end()) return known->second;
    const Node& node = data().producer(id);
    const DType type = data().type(id).dtype;
    const int sweep = stages_.at(id) - 1;
    std::optional<Scalar> folded;
    for (const Coordinates& point : points_) {
      Coordinates at = unrolled;
      at.insert(at.end(), point.begin(), point.end());
      Scalar own = promoted(in_stage(sweep, node.inputs[0], at), arithmetic_type(type));
      if (const std::optional<Scalar> exists = inside(point, group_->domain); exists && !is_zero(own))
        own = where(*exists, own, 0);
      folded = folded ? fold(node.op.reduction().opcode, *folded, own) : own;
    }
    const Scalar term = *folded;
    const Scalar total =
        record(code(), {node.op.reduction().opcode, arithmetic_type(type), {id_of(term), -1, -1}, sweep});
    return totals_.emplace(key, total.to(type)).first->second;
  }

  int slot_of(ValueId id) {
    const auto [entry, added] = slots_.try_emplace(id, static_cast<int>(region_.slots.size()));
    if (added) region_.slots.push_back({(*storage_)[id]->buffer, data().type(id).dtype, group_->has(id)});
    return entry->second;
  }

  void keep_live_code() {
    const std::vector<Instruction>& all = code().instructions();
    std::vector<bool> live(all.size());
    for (const int root : Stage::operands(region_.stores)) live[root] = true;
    if (region_.stencil) live[region_.stencil->source] = true;
    for (std::size_t id = all.size(); id-- > 0;) {
      for (const int arg : all[id].args) {
        if (live[id] && arg >= 0) live[arg] = true;
      }
    }
    std::vector<int> renumbered(all.size());
    for (std::size_t id = 0; id < all.size(); ++id) {
      if (!live[id]) continue;
      renumbered[id] = static_cast<int>(region_.code.size());
      for (int& arg : region_.code.emplace_back(all[id]).args) arg = arg < 0 ? arg : renumbered[arg];
    }
    for (Region::Store& store : region_.stores) {
      store.offset = renumbered[store.offset];
      store.value = renumbered[store.value];
      if (store.guard >= 0) store.guard = renumbered[store.guard];
    }
    if (region_.stencil) region_.stencil->source = renumbered[region_.stencil->source];
  }

  const Fusion* fusion_;
  const StorageMap* storage_;
  const Group* group_;
  std::map<ValueId, int> stages_;
  std::optional<StencilRead> stencil_;
  Region region_;
  /// The coordinates of each point of a row, and the lane's number, in the loop variables.
  std::vector<Coordinates> points_;
  std::optional<Index> lane_;
  /// The place in a stencil's source that distances count from, and each tap's number by its distances.
  Coordinates tap_origin_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> taps_;
  int stage_ = 0;
  std::map<std::pair<ValueId, std::int64_t>, Scalar> totals_;
  std::map<ValueId, int> slots_;
};

TSCHED_API Region build_region(const GraphData& data, const Fusion& fusion, const StorageMap& storage,
                               const Group& group, DType index_type) {
  return RegionBuilder(data, fusion, storage, group, index_type).build();
}

}  // namespace tsched::detail

#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/fusion/anchors.hpp"

namespace tsched::detail {

/// Anchors that one kernel computes. It sweeps `domain` once for each round of reductions, and once more for what is
/// computed from their totals. A member has the domain's shape, or one element for each total.
struct Group {
  /// In the graph's order.
  std::vector<ValueId> members{};
  Sizes domain{};
  /// The reduced axes, if any member is a reduction.
  Axes axes{};
  /// Its region takes one point at a time, even where a strided formula would share loads between several.
  bool is_pointwise = false;

  [[nodiscard]] bool has(ValueId id) const { return std::ranges::binary_search(members, id); }
};

/// What one step of the plan runs: a group, or one node that is not fusible.
struct Unit {
  /// The node, or the group's last.
  std::size_t node = 0;
  std::optional<Group> group{};
};

struct Fusion {
  bool enabled = true;
  Anchors anchors{};
  /// In topological order.
  std::vector<Unit> units{};

  /// Whether a member has an element for each point of the domain, and not one for each total.
  [[nodiscard]] bool is_per_element(const GraphData& data, const Group& group, ValueId id) const {
    return !data.producer(id).op.is_reduction() && anchors[id]->domain == group.domain;
  }

  [[nodiscard]] bool is_rare(const Group& group) const {
    return std::ranges::any_of(group.members, [&](ValueId id) { return anchors[id]->is_rare; });
  }

  /// The stencil that the group's members read through, if any.
  [[nodiscard]] std::optional<StencilRead> stencil_of(const Group& group) const {
    const auto member =
        std::ranges::find_if(group.members, [&](ValueId id) { return anchors[id]->stencil.has_value(); });
    return member == group.members.end() ? std::nullopt : anchors[*member]->stencil;
  }

  /// For each member, how many sweeps must end before it is known.
  [[nodiscard]] std::map<ValueId, int> stages(const GraphData& data, const Group& group) const {
    std::map<ValueId, int> stage;
    for (const ValueId id : group.members) {
      int latest = 0;
      for (const Access& access : anchors[id]->accesses) {
        if (group.has(access.value)) latest = std::max(latest, stage[access.value]);
      }
      stage[id] = latest + (data.producer(id).op.is_reduction() ? 1 : 0);
    }
    return stage;
  }
};

/// Decides what each kernel computes, in a graph that `place_results` has seen. Every anchor is in exactly one group,
/// and no unit reads a later one. Unless `enabled`, each op is a kernel of its own.
[[nodiscard]] TSCHED_API Fusion fuse(const Graph& graph, bool enabled = true);

}  // namespace tsched::detail

#pragma once

// Passes on the joint graph, and on the boundary between its halves.

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tsched/dist/transfers.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/layout.hpp"

#include "tsched/passes/differentiate.hpp"
#include "tsched/passes/transform.hpp"

namespace tsched::detail::dist {

[[nodiscard]] inline bool is_gather(const Op& op) {
  return op.as<Collect>() != nullptr && op.as<Collect>()->kind == Collective::all_gather;
}

/// A parameter that is narrowed for use is narrowed before it is sent.
[[nodiscard]] inline Graph narrow_gathers(const Graph& joint) {
  return transform(joint, [&](const NodeView& node, const Call& call) -> std::optional<Values> {
    if (node.op.as<Cast>() == nullptr || bits_of(call.results[0].dtype) >= bits_of(call.inputs[0].dtype()))
      return std::nullopt;
    const GraphData& data = data_of(call.graph);
    std::vector<ValueId> views;
    for (ValueId id = call.inputs[0].id(); data.producer(id).op.is_view(); id = data.producer(id).inputs[0])
      views.push_back(id);
    const Node gather = data.producer(data.base_of(call.inputs[0].id()));
    if (!is_gather(gather.op)) return std::nullopt;
    Value x = tsched::apply(*gather.op.as<Collect>(), cast(data.value(gather.inputs[0]), call.results[0].dtype));
    for (std::size_t i = views.size(); i-- > 0;)
      x = emit(data.producer(views[i]).op, {x}, {x.dtype(), data.type(views[i]).shape});
    return Values{x};
  });
}

/// State that was gathered or reloaded is not saved, nor is what follows from it alone: backward brings it again. Up to
/// `spare_bytes` of the last that forward gathers stay, since backward needs those first and cannot hide their time.
[[nodiscard]] inline Graph bring_again(const Graph& joint, std::int64_t spare_bytes) {
  const std::vector<NodeView> all = nodes(joint);
  std::set<ValueId> staying;
  for (std::size_t i = all.size(); i-- > 0;) {
    if (!is_gather(op_of(all[i].op)) || all[i].backward || all[i].results[0].type().bytes() > spare_bytes) continue;
    spare_bytes -= all[i].results[0].type().bytes();
    staying.insert(all[i].results[0].id());
  }
  std::set<ValueId> from_state;
  std::set<ValueId> brought;
  return transform(joint, [&](const NodeView& node, const Call& call) -> std::optional<Values> {
    const auto is_in = [](const std::set<ValueId>& set) {
      return [&set](const Value& x) { return set.contains(x.id()); };
    };
    const bool is_transfer = is_gather(op_of(node.op)) || node.op.as<Move>() != nullptr;
    const bool is_plain = node.op.as<ReadState>() != nullptr || node.op.has_formula();
    if (!(is_transfer || is_plain) || node.op.as<Seed>() != nullptr ||
        !std::ranges::all_of(node.inputs, is_in(from_state)))
      return std::nullopt;
    const ValueId id = node.results[0].id();
    from_state.insert(id);
    if (staying.contains(id) || !(is_transfer || std::ranges::any_of(node.inputs, is_in(brought)))) return std::nullopt;
    brought.insert(id);
    const Value again = node.repeat(call)[0];
    return Values{
        node.op.is_view() || origin_of(node).policy != Policy::automatic ? again : tag(again, Policy::must_recompute)};
  });
}

/// The keys of the saved values that go to the host. Forward's pass fills it for backward's.
using Offloaded = std::shared_ptr<std::set<std::string>>;

/// The earliest go first, up to a share of the bytes, since backward needs those last.
[[nodiscard]] inline Graph offload_saved(const Graph& forward, double share, Link link, const Offloaded& keys) {
  const auto can_go = [](const NodeView& node) {
    if (node.op.as<op::Save>() == nullptr) return false;
    const Value x = node.inputs[0];

    return !producer_of(x).is_source() && !is_gather(producer_of(x).op) && x.dtype() != DType::bit &&
           x.type().bytes() >= least_moved_bytes;
  };
  double left = 0;
  for (const NodeView& node : nodes(forward))
    left += can_go(node) ? share * static_cast<double>(node.inputs[0].type().bytes()) : 0;
  keys->clear();
  return transform(forward, [&](const NodeView& node, const Call& call) -> std::optional<Values> {
    if (!can_go(node) || static_cast<double>(node.inputs[0].type().bytes()) > left) return std::nullopt;
    left -= static_cast<double>(node.inputs[0].type().bytes());
    keys->insert(node.key);
    save_for_backward(node.key, tsched::apply(Move::of(true, link), call.inputs[0]));
    return Values{};
  });
}

[[nodiscard]] inline Graph reload_saved(const Graph& backward, Link link, const Offloaded& keys) {
  return transform(backward, [&](const NodeView& node, const Call& call) -> std::optional<Values> {
    if (node.op.as<op::Restore>() == nullptr || !keys->contains(node.key)) return std::nullopt;
    return Values{tsched::apply(Move::of(false, link), node.repeat(call)[0])};
  });
}

}  // namespace tsched::detail::dist

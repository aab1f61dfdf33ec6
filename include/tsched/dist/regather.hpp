#pragma once

// Passes on the joint graph, and on the boundary between its halves.

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tsched/dist/reading.hpp"
#include "tsched/dist/transfers.hpp"
#include "tsched/ops/gradient.hpp"

namespace tsched::detail::dist {

[[nodiscard]] inline bool is_gather(const OpView& op) {
  return op.as<Collect>() != nullptr && op.as<Collect>()->kind == Collective::all_gather;
}

/// Casts a parameter to a narrower type before it is gathered and not after, so that fewer bytes are sent.
[[nodiscard]] inline Graph narrow_gathers(const Graph& joint) {
  const Producers producers(joint);
  std::map<std::uint32_t, Value> parts;
  return transform(joint, [&](const NodeView& node, const Call& call) -> std::optional<Values> {
    if (is_gather(node.op)) parts[node.results[0].id()] = call.inputs[0];
    if (!is_cast(node) || bits_of(call.results[0].dtype) >= bits_of(call.inputs[0].dtype())) return std::nullopt;
    Values views;
    Value base = node.inputs[0];
    for (; producers.of(base).op.is_view(); base = producers.of(base).inputs[0]) views.push_back(base);
    const auto part = parts.find(base.id());
    if (part == parts.end()) return std::nullopt;
    const DType narrow = call.results[0].dtype;
    Value x = node.repeat({call.graph, {part->second}, {{narrow, part->second.shape()}}})[0];
    x = tsched::apply(*producers.of(base).op.as<Collect>(), x);
    for (std::size_t i = views.size(); i-- > 0;)
      x = producers.of(views[i]).repeat({call.graph, {x}, {{narrow, views[i].shape()}}})[0];
    return Values{x};
  });
}

/// Makes backward gather or reload state again, and recompute what follows from it alone, in place of saving those. Up
/// to `spare_bytes` of what forward gathers last is saved, since backward needs it first and could not hide the
/// transfer.
[[nodiscard]] inline Graph bring_again(const Graph& joint, std::int64_t spare_bytes) {
  const std::vector<NodeView> all = nodes(joint);
  ValueSet staying;
  for (std::size_t i = all.size(); i-- > 0;) {
    if (!is_gather(all[i].op) || all[i].backward || all[i].results[0].type().bytes() > spare_bytes) continue;
    spare_bytes -= all[i].results[0].type().bytes();
    staying.add(all[i].results);
  }
  ValueSet from_state;
  ValueSet brought;
  return transform(joint, [&](const NodeView& node, const Call& call) -> std::optional<Values> {
    const bool is_transfer = is_gather(node.op) || node.op.as<Move>() != nullptr;
    const bool is_plain = node.op.as<ReadState>() != nullptr || (node.op.has_formula() && node.op.name() != "seed");
    if (!(is_transfer || is_plain) || !from_state.has_all(node.inputs)) return std::nullopt;
    from_state.add(node.results);
    if (staying.has_any(node.results) || !(is_transfer || brought.has_any(node.inputs))) return std::nullopt;
    brought.add(node.results);
    const Value again = node.repeat(call)[0];
    return Values{
        node.op.is_view() || origin_of(node).policy != Policy::automatic ? again : tag(again, Policy::must_recompute)};
  });
}

/// The keys of the saved values that go to the host. Forward's pass fills it for backward's.
using Offloaded = std::shared_ptr<std::set<std::string>>;

/// Offloads that share of the saved bytes, starting with the earliest values, which backward needs last.
[[nodiscard]] inline Graph offload_saved(const Graph& forward, double share, Link link, const Offloaded& keys) {
  const Producers producers(forward);
  const auto can_go = [&](const NodeView& node) {
    if (node.op.as<op::Save>() == nullptr) return false;
    const Value x = node.inputs[0];
    return !is_source(producers.of(x)) && !is_gather(producers.of(x).op) && x.dtype() != DType::bit &&
           x.type().bytes() >= least_moved_bytes;
  };
  double left = 0;
  for (const NodeView& node : producers.all())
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

#pragma once

#include <algorithm>
#include <memory>

#include "tsched/graph/control.hpp"
#include "tsched/graph/deferred.hpp"
#include "tsched/graph/no_elements.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/graph/size_check.hpp"
#include "tsched/passes/bind_sizes.hpp"

namespace tsched::detail {

/// Keeps a tensor's size in bits within an int64, whatever its element type.
inline constexpr std::int64_t most_elements = std::int64_t{1} << 56;

TSCHED_API Graph bind_sizes(const Graph& graph, const std::vector<Size>& sizes) {
  for (const Size& size : sizes) {
    if (size.value < 1) fail("the extent '", size.name, "' must be positive, not ", size.value);
    if (Extent::named(size.name).value(sizes) != size.value) fail("the extent '", size.name, "' is given two sizes");
  }
  const GraphData& data = data_of(graph);
  Rebuild rebuild(graph);
  std::vector<bool> is_dropped(data.nodes.size());
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    std::vector<TensorType> types = data.types(node.results);
    const auto empty = std::ranges::find_if(node.inputs, [&](ValueId id) { return is_dropped[data.entries[id].node]; });
    is_dropped[i] = node.op.as<NoElements>() != nullptr ||
                    (empty != node.inputs.end() && types.size() == 1 && types[0].count() == 0);
    if (is_dropped[i]) continue;
    on_behalf_of(node.origin, [&] {
      if (empty != node.inputs.end()) fail(data.type(*empty), " has no elements");
      if (const auto* sized = node.op.as<SizeCheck>()) sized->check(rebuild.inputs(i));
      for (TensorType& type : types) {
        for (Extent& extent : type.shape) extent = extent.value(sizes);
        const auto is_positive = [](Extent extent) { return extent.value() > 0; };
        if (!std::ranges::all_of(type.shape, is_positive) || type.bytes() == 0) fail(type, " has no elements");
        if (type.elements() > most_elements) fail(type, " has more than 2^56 elements");
      }
    });
    if (const auto* deferred = node.op.as<Deferred>()) {
      const Inheriting inheriting(rebuild.to(), node.origin);
      on_behalf_of(node.origin, [&] { rebuild.map(i, deferred->expand(rebuild.graph(), rebuild.inputs(i), sizes)); });
      continue;
    }
    rebuild.map(i, rebuild.copy(i, rebuild.inputs(i), node.origin, types));
    if (const auto* control = node.op.as<Control>()) {
      Control bound = *control;
      bound.length = control->length.value(sizes);
      if (bound.length.value() < 0) fail(node.origin, ": it cannot take ", bound.length, " steps");
      for (Body& body : bound.bodies) body = std::make_shared<const Graph>(bind_sizes(*body, sizes));
      rebuild.to().nodes.back().op = bound;
    }
  }
  return std::move(rebuild).finish();
}

}  // namespace tsched::detail

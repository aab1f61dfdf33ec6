#pragma once

// What rules use to look at the nodes before the one that they match.

#include <optional>

#include "tsched/graph/evaluate.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched::detail {

/// The inputs of the node that made x, if its op is an O.
template <Operation O>
[[nodiscard]] Values inputs_if(Value x) {
  const Node& node = producer_of(x);
  return node.op.as<O>() != nullptr ? data_of(x.graph()).values(node.inputs) : Values{};
}

/// The value under a chain of views, if element [..., row, column] of x is its element `row` (or else `column`).
[[nodiscard]] inline Value repeated(Value x, bool by_row) {
  const GraphData& data = data_of(x.graph());
  const Access access = viewed(data, x.id());
  if (!access.layout || x.rank() == 0 || access.layout->offset != 0) return {};
  Sizes source = x.type().sizes();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if ((axis == x.rank() - 1) == by_row) source[axis] = 1;
  }
  const Sizes strides = packed_strides(source);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] != 1 && access.layout->strides[axis] != (source[axis] == 1 ? 0 : strides[axis])) return {};
  }
  return data.type(access.value).elements() == product(source) ? data.value(access.value) : Value{};
}

/// Where the elements of x at `places` lie in `source`, of which x is made by views and casts.
[[nodiscard]] inline std::optional<Layout> places_in(Value source, Value x, const Layout& places) {
  const auto is_source = [id = source.id()](ValueId value) { return value == id; };
  return AccessFinder(data_of(x.graph()), is_source).find(x.id(), places).at(0).layout;
}

/// Whether the op that made x keeps each element once, and only moves it.
[[nodiscard]] inline bool is_rearranged(Value x) {
  return producer_of(x).op.as<Reshape>() != nullptr || producer_of(x).op.as<Transpose>() != nullptr;
}

[[nodiscard]] inline Value without_reshapes(Value x) {
  while (x && producer_of(x).op.as<Reshape>() != nullptr) x = inputs_if<Reshape>(x)[0];
  return x;
}

}  // namespace tsched::detail

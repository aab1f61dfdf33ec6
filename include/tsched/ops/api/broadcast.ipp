#pragma once

#include <cmath>

#include <algorithm>
#include <utility>

#include "tsched/ops/api/broadcast.hpp"
#include "tsched/ops/broadcast.hpp"

namespace tsched {
namespace detail {

TSCHED_API Value add_full(Graph& graph, const TensorType& type, double value, Site site) {
  const bool overflows = std::isfinite(value) && with_element(type.dtype, [&]<Element T>(T) {
                           return std::isinf(convert<float>(convert<T>(value)));
                         });
  if (overflows || !can_hold(type.dtype, value)) fail("full at ", site, ": ", type.dtype, " cannot hold ", value);
  return emit(graph, Fill{value}, type, site);
}

TSCHED_API Value add_iota(Graph& graph, const TensorType& type, int axis, Site site) {
  return emit(graph, Iota{axis < 0 ? axis + type.rank() : axis}, type, site);
}

}  // namespace detail

TSCHED_API Value reshape(Value x, Dims shape, Site site) {
  const TensorType result{x.dtype(), std::move(shape)};
  if (result.count() != x.type().count()) detail::reject("reshape", x, site, x.type(), " cannot become ", result);
  return result == x.type() ? x : detail::emit(detail::Reshape{}, {x}, result, site);
}

TSCHED_API Value broadcast(Value x, Dims shape, Site site) {
  const TensorType from = x.type();
  const TensorType to{from.dtype, std::move(shape)};
  const auto stretches = [](Extent a, Extent b) { return a == 1 || a == b; };
  if (from.rank() > to.rank() || !std::equal(from.shape.rbegin(), from.shape.rend(), to.shape.rbegin(), stretches)) {
    detail::reject("broadcast", x, site, from, " does not broadcast to ", to);
  }
  return from == to ? x : detail::emit(detail::Broadcast{}, {x}, to, site);
}

}  // namespace tsched

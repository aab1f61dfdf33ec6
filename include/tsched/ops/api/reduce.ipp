#pragma once

#include "tsched/ops/api/reduce.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched {

TSCHED_API Value mean(Value x, const std::vector<int>& axes, Site site) {
  const detail::Axes sorted = detail::reduced_axes("mean", detail::require_real("mean", x, site), axes, site);
  return detail::drop_axes(detail::emit(detail::Mean{sorted}, {x}, detail::reduced_type(x.type(), sorted), site),
                           sorted, site);
}

TSCHED_API Value max(Value x, const std::vector<int>& axes, Site site) {
  return detail::extremum(detail::Opcode::reduce_max, x, axes, site);
}

TSCHED_API Value min(Value x, const std::vector<int>& axes, Site site) {
  return detail::extremum(detail::Opcode::reduce_min, x, axes, site);
}

TSCHED_API Value any(Value x, const std::vector<int>& axes, Site site) {
  return max(cast(x, DType::boolean, site), detail::reduced_axes("any", x, axes, site), site);
}

TSCHED_API Value all(Value x, const std::vector<int>& axes, Site site) {
  return min(cast(x, DType::boolean, site), detail::reduced_axes("all", x, axes, site), site);
}

TSCHED_API Value argmax(Value x, int axis, Site site) {
  const detail::Axes axes = detail::checked_axes("argmax", x, {axis}, site);
  const Value index = detail::emit(x.graph(), detail::Iota{axes[0]}, {DType::i32, x.shape()}, site);
  const Value peak = detail::extremum_keeping(detail::Opcode::reduce_max, x, axes, site);
  return min(where(detail::zip(detail::Attains{}, {x, peak}, DType::boolean, site), index, INT32_MAX, site), axes,
             site);
}

}  // namespace tsched

#pragma once

#include <algorithm>
#include <string_view>

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/indexing/dynamic_slice.hpp"
#include "tsched/ops/indexing/lookup.hpp"
#include "tsched/ops/indexing/named_op.hpp"
#include "tsched/ops/indexing/range_check.hpp"

namespace tsched {
namespace detail {

inline void check_offset(std::string_view op, Value x, int axis, Value offset, Extent length, Site site) {
  const Dims whole = x.shape();
  const Dims own = offset.shape();
  if (!is_integer(offset.dtype()) || offset.rank() > axis || !std::equal(own.begin(), own.end(), whole.begin())) {
    reject(op, x, site, "the offset is ", offset.type(),
           ", but must be an integer scalar, or have the first extents of ", x.type(), " before axis ", axis);
  }
  if (length.is_constant() &&
      (length.value() < 1 || (whole[axis].is_constant() && length.value() > whole[axis].value())))
    reject(op, x, site, "a slice of ", length, " does not fit in axis ", axis, " of ", x.type());
  fail_if(leaves_axis(offset, length, whole[axis], site),
          cat(op, ": at its offset, the slice of ", length, " is outside axis ", axis, " of ", x.type()), site);
}

[[nodiscard]] inline Value slice_at(Value x, int axis, Value offset, Extent length) {
  TensorType result = x.type();
  result.shape[axis] = length;
  Dims padded = offset.shape();
  padded.resize(axis + 1, 1);
  const Dims leading(result.shape.begin(), result.shape.begin() + axis + 1);
  const Value first = reshape(cast(offset, DType::i64), padded);
  const Value places = first + emit(x.graph(), Iota{axis}, {DType::i64, leading});
  return emit(Lookup{Addressing::from_axis(axis, 1, true)}, {x, places}, result);
}

TSCHED_API Values UpdateSlice::gradient(const Backward& b) const {
  const Value grad = b.grads.back();
  const Value part = b.input(1);
  return {emit(*this, {grad, full_like(part, 0), b.input(2)}, grad.type()),
          slice_at(grad, axis, b.input(2), part.shape()[axis]),
          {}};
}

}  // namespace detail

TSCHED_API Value dynamic_slice(Value x, int axis, Value offset, Extent length, Site site) {
  constexpr std::string_view op = "dynamic_slice";
  axis = detail::checked_axes(op, x, {axis}, site)[0];
  detail::check_offset(op, x, axis, offset, length, site);
  const detail::Inheriting parts = detail::as_parts_of(op, x, site);
  return detail::slice_at(x, axis, offset, length);
}

TSCHED_API Value dynamic_update_slice(Value x, int axis, Value offset, Value part, Site site) {
  constexpr std::string_view op = detail::UpdateSlice::name;
  axis = detail::checked_axes(op, x, {axis}, site)[0];
  TensorType stretched = part.type();
  if (part.rank() == x.rank()) stretched.shape[axis] = x.shape()[axis];
  if (stretched != x.type()) detail::reject(op, x, site, x.type(), " and ", part.type(), " differ beyond axis ", axis);
  detail::check_offset(op, x, axis, offset, part.shape()[axis], site);
  return detail::emit(detail::UpdateSlice{axis}, {x, part, offset}, x.type(), site);
}

}  // namespace tsched

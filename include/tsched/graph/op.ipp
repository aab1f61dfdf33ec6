#pragma once

#include "tsched/formula/cursor.hpp"
#include "tsched/graph/op.hpp"

namespace tsched::detail {

TSCHED_API Scalar load_here(const Cursor& cursor, std::size_t input) {
  return cursor.load(input, cursor.coordinates());
}

TSCHED_API Layout Layout::packed(const Sizes& extents) { return {extents, packed_strides(extents)}; }

TSCHED_API bool Layout::is_packed() const {
  const Sizes wanted = packed_strides(sizes);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != 1 && strides[axis] != wanted[axis]) return false;
  }
  return offset == 0;
}

TSCHED_API std::int64_t Layout::reach() const {
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
  return last + 1;
}

}  // namespace tsched::detail

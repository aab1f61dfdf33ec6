#pragma once

// The indexing ops that no formula can express. Each backend has a kernel for each, and all other indexing is written
// in these. They ignore an index that is out of range.

#include <cstdint>
#include <string_view>

#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// [n] indices to the i32 last place that has each index, or -1.
struct LastPlace {
  static constexpr std::string_view name = "last place";
};

/// ([n, width] rows, [n] indices) to f32 [n, width] sums, and for each index the first place that has it, or -1.
/// That place holds the sum of all rows with the index, taken in order, and the other places hold zeros.
struct SumByIndex {
  static constexpr std::string_view name = "sum by index";
};

/// [rows, n] to the i32 [rows, k] places of each row's first k elements in a stable sort. A NaN is the largest.
struct ArgSort {
  static constexpr std::string_view name = "sort";
  bool descending = false;

  bool operator==(const ArgSort&) const = default;
};

/// Running sums along the middle axis of [outer, n, inner], in f32, f64 or i64. They start again every `tile` elements,
/// and wherever the second input changes, if there is one: sorted i64 keys, [1, n, 1].
struct TileScan {
  static constexpr std::string_view name = "running sum";
  std::int64_t tile = 1;

  bool operator==(const TileScan&) const = default;
};

/// (whole, part, offsets) to the whole with the part written along an axis, in place where the plan allows. There is
/// one offset, or one for each element of the first axes. With two results, the first is what the part has displaced.
struct UpdateSlice {
  static constexpr std::string_view name = "dynamic_update_slice";
  static constexpr bool updates_first_input = true;
  int axis = 0;

  bool operator==(const UpdateSlice&) const = default;
  [[nodiscard]] TSCHED_API Values gradient(const Backward& b) const;
};

[[nodiscard]] inline bool is_indexing_kernel(const Op& op) {
  return op.as<LastPlace>() != nullptr || op.as<SumByIndex>() != nullptr || op.as<ArgSort>() != nullptr ||
         op.as<TileScan>() != nullptr || op.as<UpdateSlice>() != nullptr;
}

/// Places are i32.
inline void require_few_places(std::int64_t count, std::string_view what) {
  if (count > INT32_MAX) fail("it takes fewer than 2^31 ", what, ", not ", count);
}

/// Sizes as three: all before an axis, the axis, and all after it.
struct AroundAxis {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;

  AroundAxis(const Sizes& sizes, int axis)
      : outer(product(Sizes(sizes.begin(), sizes.begin() + axis))),
        length(sizes[axis]),
        inner(product(Sizes(sizes.begin() + axis + 1, sizes.end()))) {}
};

}  // namespace tsched::detail

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tsched/ops/broadcast.hpp"

namespace tsched::detail {

/// (offsets, a vector as long as the axis, one as long as the slice at each offset). The vectors are never read: they
/// carry extents that may have names.
struct OutOfRange {
  static constexpr std::string_view name = "range check";
  static Scalar element(const Cursor& at) {
    const std::int64_t extent = at.input(1).elements();
    const std::int64_t length = at.input(2).elements();
    if (length > extent) fail("a slice of ", length, " does not fit in an axis of ", extent);
    const Scalar offset = at.load(0, at.coordinates());
    return offset < 0 || offset > extent - length;
  }
};

/// Whether the `length` elements from each offset on leave the axis.
[[nodiscard]] inline Value leaves_axis(Value offsets, Extent length, Extent extent, Site site) {
  const auto vector_of = [&](Extent count) { return emit(offsets.graph(), Iota{}, {DType::i32, {count}}, site); };
  return emit(OutOfRange{}, {offsets, vector_of(extent), vector_of(length)}, {DType::boolean, offsets.shape()}, site);
}

[[nodiscard]] inline Value out_of_range(Value indices, Extent extent, Site site) {
  return leaves_axis(indices, 1, extent, site);
}

/// On the inputs of a user's gathering formula: whether it loads from outside one of them.
struct LoadsOutside {
  static constexpr std::string_view name = "range check";
  Op op;

  bool operator==(const LoadsOutside& other) const { return op.same_as(other.op); }
  [[nodiscard]] int taps() const { return op.taps(); }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    std::optional<Scalar> all_inside;
    static_cast<void>(op.element(Internal::make<Gathering>(at, all_inside)));
    return all_inside ? !*all_inside : at.constant(0, DType::boolean);
  }
};

}  // namespace tsched::detail

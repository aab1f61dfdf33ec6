#pragma once

// What a slice is made of where it has a step, or starts at a named extent.

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "tsched/ops/layout.hpp"

namespace tsched::detail {

/// It is no view, since libraries take no negative strides.
struct Flip {
  static constexpr std::string_view name = "flip";
  int axis = 0;

  bool operator==(const Flip&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    Coordinates from = at.coordinates();
    from[axis] = at.index(at.result().sizes()[axis] - 1) - from[axis];
    return at.load(0, from);
  }
  [[nodiscard]] Values gradient(const Backward& b) const { return {flip(b.grad(), axis)}; }
};

/// Moves an axis's elements forward, and those that pass its end to its start.
struct Roll {
  static constexpr std::string_view name = "roll";
  int axis = 0;
  std::int64_t shift = 0;

  bool operator==(const Roll&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    const std::int64_t extent = at.result().sizes()[axis];
    Coordinates from = at.coordinates();
    from[axis] = (from[axis] - shift % extent) % extent;
    return at.load(0, from);
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    return {roll(b.grad(), axis, -(shift % b.grad().type().sizes()[axis]))};
  }
};

/// The last elements of an axis. It becomes a `Slice` once it is known where they begin.
struct Tail {
  static constexpr std::string_view name = "slice";
  static constexpr bool is_view = true;
  int axis = 0;

  bool operator==(const Tail&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const { return bound(at.input(0), at.result()).element(at); }
  [[nodiscard]] Values decompose(const Call& call) const {
    return {emit(bound(call.inputs[0].type(), call.results[0]), call.inputs, call.results[0])};
  }
  [[nodiscard]] Value write_back(Value whole, Value part) const {
    return flip(emit(Splice{axis, 0}, {flip(whole, axis), flip(part, axis)}, whole.type()), axis);
  }

  [[nodiscard]] Slice bound(const TensorType& whole, const TensorType& part) const {
    const std::int64_t begin = whole.sizes()[axis] - part.sizes()[axis];
    if (begin < 0) fail("the slice begins at ", begin, ", outside axis ", axis, " of ", whole);
    return {axis, begin};
  }
};

/// (part[, whole]) to the whole, or zeros, with the part as every `step`th element of an axis.
struct Interleave {
  static constexpr std::string_view name = "interleave";
  int axis = 0;
  std::int64_t step = 1;

  bool operator==(const Interleave&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    Coordinates from = at.coordinates();
    // A step beyond the axis might not fit in a kernel's indices.
    const std::int64_t period = std::min(step, at.result().sizes()[axis]);
    const Scalar is_step = equal((from[axis] % period).scalar(), 0);
    from[axis] = from[axis] / period;
    const Scalar own = at.load_or(0, from, 0, is_step);
    return at.input_count() == 1 ? own : where(is_step, own, at.load(1, at.coordinates()));
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    Values grads{slice(b.grad(), axis, 0, to_end, step)};
    if (b.inputs.size() > 1) grads.push_back(emit(*this, {full_like(b.input(), 0), b.grad()}, b.grad().type()));
    return grads;
  }
};

/// Every `step`th element of an axis, from the first on.
struct Stride {
  static constexpr std::string_view name = "slice";
  static constexpr bool is_view = true;
  int axis = 0;
  std::int64_t step = 1;

  bool operator==(const Stride&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    Coordinates from = at.coordinates();
    if (at.result().sizes()[axis] > 1) from[axis] = from[axis] * step;
    return at.load(0, from);
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    return {emit(Interleave{axis, step}, {b.grad()}, b.input().type())};
  }
  [[nodiscard]] Value write_back(Value whole, Value part) const {
    return emit(Interleave{axis, step}, {part, whole}, whole.type());
  }
};

}  // namespace tsched::detail

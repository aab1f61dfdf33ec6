#pragma once

// The ops that every other family's gradient needs: constants, reshape, and broadcast with its adjoint, the sum.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>

#include "tsched/graph/graph.hpp"
#include "tsched/ops/api/broadcast.hpp"

namespace tsched::detail {

struct Fill {
  static constexpr std::string_view name = "full";
  double value = 0;
  /// A plain number in a formula keeps f32 precision, whatever the tensors beside it are.
  bool is_literal = false;

  bool operator==(const Fill& other) const {
    return std::bit_cast<std::uint64_t>(value) == std::bit_cast<std::uint64_t>(other.value) &&
           is_literal == other.is_literal;
  }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    const Scalar rounded = at.constant(value, at.result().dtype);
    return is_literal ? rounded.literal(value) : rounded;
  }
};

struct Iota {
  static constexpr std::string_view name = "iota";
  int axis = 0;

  bool operator==(const Iota&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    if (!can_hold(at.result().dtype, static_cast<double>(at.result().sizes()[axis] - 1)))
      fail("axis ", axis, " of ", at.result(), " is too long for ", at.result().dtype, " indices");
    return at.coordinates()[axis].scalar().to(at.result().dtype);
  }
};

struct Reshape {
  static constexpr std::string_view name = "reshape";
  static constexpr bool is_view = true;

  static Scalar element(const Cursor& at) { return at.load(0, coordinates_of(at.offset(), at.input(0).sizes())); }
  static Values gradient(const Backward& b) { return {reshape(b.grad(), b.input().shape())}; }
  static Value write_back(Value whole, Value part) { return reshape(part, whole.shape()); }
};

struct Sum {
  static constexpr std::string_view name = "sum";
  Reduction reduction;

  bool operator==(const Sum&) const = default;
  static Values gradient(const Backward& b) { return {broadcast(b.grad(), b.input().shape())}; }
};

/// The axes in order, negative ones counted from the end.
[[nodiscard]] inline Axes checked_axes(std::string_view op, Value x, Axes axes, Site site) {
  for (int& axis : axes) {
    if (axis < -x.rank() || axis >= x.rank()) reject(op, x, site, x.type(), " has no axis ", axis);
    if (axis < 0) axis += x.rank();
  }
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) reject(op, x, site, "an axis is named twice");
  return axes;
}

[[nodiscard]] inline TensorType reduced_type(TensorType type, const Axes& axes) {
  for (const int axis : axes) type.shape[axis] = 1;
  return type;
}

/// Sums over sorted axes, and keeps them with extent 1.
[[nodiscard]] inline Value sum_keeping(Value x, const Axes& axes, Site site = {}) {
  return axes.empty() ? x : emit(Sum{{Opcode::reduce_sum, axes}}, {x}, reduced_type(x.type(), axes), site);
}

struct Broadcast {
  static constexpr std::string_view name = "broadcast";
  static constexpr bool is_view = true;

  static Scalar element(const Cursor& at) {
    const Sizes sizes = at.input(0).sizes();
    Coordinates from(at.coordinates().end() - std::ssize(sizes), at.coordinates().end());
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] == 1) from[axis] = at.index(0);
    }
    return at.load(0, from);
  }

  static Values gradient(const Backward& b) {
    const Dims from = b.input().shape();
    const Dims to = b.result().shape();
    const auto added = static_cast<int>(to.size() - from.size());
    Axes axes;
    for (int axis = 0; axis < std::ssize(to); ++axis) {
      if (to[axis] != 1 && (axis < added || from[axis - added] == 1)) axes.push_back(axis);
    }
    return {reshape(sum_keeping(b.grad(), axes), from)};
  }
};

[[nodiscard]] inline Value full_like(Value x, double value, Site site = {}) {
  return emit(x.graph(), Fill{value}, x.type(), site);
}

}  // namespace tsched::detail

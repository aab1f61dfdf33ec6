#pragma once

// Ops that move elements and change none. They cost nothing when a fused kernel reads through them.

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "tsched/ops/api/layout.hpp"
#include "tsched/ops/broadcast.hpp"

namespace tsched::detail {

struct Transpose {
  static constexpr std::string_view name = "transpose";
  static constexpr bool is_view = true;
  Axes axes;

  bool operator==(const Transpose&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    Coordinates from = at.coordinates();
    for (std::size_t i = 0; i < axes.size(); ++i) from[axes[i]] = at.coordinates()[i];
    return at.load(0, from);
  }
  [[nodiscard]] Values gradient(const Backward& b) const { return {transpose(b.grad(), inverse(axes))}; }
  [[nodiscard]] Value write_back(Value /*whole*/, Value part) const { return transpose(part, inverse(axes)); }
};

[[nodiscard]] inline Coordinates shifted(Coordinates at, int axis, std::int64_t by) {
  at[axis] = at[axis] + by;
  return at;
}

/// (whole, part) to the whole with the part in its place.
struct Splice {
  static constexpr std::string_view name = "overwrite";
  int axis = 0;
  std::int64_t begin = 0;
  bool operator==(const Splice&) const = default;

  [[nodiscard]] Scalar element(const Cursor& at) const {
    const Coordinates in_part = shifted(at.coordinates(), axis, -begin);
    const std::optional<Scalar> covered = inside(in_part, at.input(1).sizes());
    return covered ? where(*covered, at.load_or(1, in_part, 0, {}), at.load(0, at.coordinates())) : at.load(1, in_part);
  }

  [[nodiscard]] Values gradient(const Backward& b) const {
    const Value part = b.input(1);
    return {emit(*this, {b.grad(), full_like(part, 0)}, b.grad().type()),
            slice(b.grad(), axis, begin, begin + part.type().sizes()[axis])};
  }
};

struct Slice {
  static constexpr std::string_view name = "slice";
  static constexpr bool is_view = true;
  int axis = 0;
  std::int64_t begin = 0;

  bool operator==(const Slice&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    // Only now is a named extent's size known.
    const std::int64_t end = begin + at.result().sizes()[axis];
    if (end > at.input(0).sizes()[axis]) fail("the slice ends at ", end, ", outside axis ", axis, " of ", at.input(0));
    return at.load(0, shifted(at.coordinates(), axis, begin));
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    const std::int64_t rest = b.input().type().sizes()[axis] - b.result().type().sizes()[axis];
    return {pad(b.grad(), axis, begin, rest - begin)};
  }

  [[nodiscard]] Value write_back(Value whole, Value part) const {
    return emit(Splice{axis, begin}, {whole, part}, whole.type());
  }
};

struct Pad {
  static constexpr std::string_view name = "pad";
  int axis = 0;
  std::int64_t before = 0;

  bool operator==(const Pad&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    return at.load_or(0, shifted(at.coordinates(), axis, -before), 0, {});
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    return {slice(b.grad(), axis, before, before + b.input().type().sizes()[axis])};
  }
};

struct Concat {
  static constexpr std::string_view name = "concat";
  int axis = 0;

  bool operator==(const Concat&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    std::optional<Scalar> found;
    std::int64_t begin = 0;
    for (std::size_t part = 0; part < at.input_count(); ++part) {
      const Scalar own = at.load_or(part, shifted(at.coordinates(), axis, -begin), 0, {});
      found = found ? where(at.coordinates()[axis].scalar() < begin, *found, own) : own;
      begin += at.input(part).sizes()[axis];
    }
    return *found;
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    Values parts;
    std::int64_t end = 0;
    for (const Value& part : b.inputs) {
      const std::int64_t begin = std::exchange(end, end + part.type().sizes()[axis]);
      parts.push_back(slice(b.grad(), axis, begin, end));
    }
    return parts;
  }
};

}  // namespace tsched::detail

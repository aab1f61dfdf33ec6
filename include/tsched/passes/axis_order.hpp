#pragma once

// An order lists a tensor's axes as they lie in memory, outermost first. Channels last is {0, 2, 3, 1} for NCHW.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/ops/gradient.hpp"
#include "tsched/ops/softmax.hpp"
#include "tsched/ops/strides.hpp"

namespace tsched::detail {

/// The items at these positions.
template <std::copyable T>
[[nodiscard]] std::vector<T> permuted(const std::vector<T>& items, const Axes& positions) {
  std::vector<T> result;
  for (const int position : positions) result.push_back(items[position]);
  return result;
}

/// Where an axis of extent 1 lies makes no difference.
[[nodiscard]] inline Axes without_unit_axes(Axes order, const Sizes& sizes) {
  std::erase_if(order, [&](int axis) { return sizes[axis] == 1; });
  return order;
}

/// The order in which a reshape's result has its input's memory. There is none if it merges axes that lie apart.
[[nodiscard]] inline std::optional<Axes> reshaped_order(const Axes& order, const Sizes& from, const Sizes& to) {
  const Axes lying = without_unit_axes(order, from);
  const auto place_of = [&](int axis) { return std::ranges::find(lying, axis) - lying.begin(); };
  const Axes axes = without_unit_axes(first_axes(static_cast<int>(from.size())), from);

  // A run of old axes becomes a run of new ones with as many elements, which takes its place.
  std::vector<std::ptrdiff_t> places;
  std::ptrdiff_t run = 0;
  std::size_t next = 0;
  std::int64_t taken = 1;
  std::int64_t given = 1;
  for (const std::int64_t size : to) {
    const std::int64_t before = given;
    for (given *= size; taken < given; taken *= from[axes[next++]]) {
      if (taken == before) {
        run = place_of(axes[next]);
      } else if (place_of(axes[next]) != place_of(axes[next - 1]) + 1) {
        return std::nullopt;
      }
    }
    places.push_back(run);
  }
  Axes result = first_axes(static_cast<int>(to.size()));
  std::ranges::sort(result, {}, [&](int axis) { return std::pair(places[axis], axis); });
  return result;
}

template <Operation... Ops>
[[nodiscard]] std::optional<Op> with_axis_moved(const Op& op, const Axes& places) {
  std::optional<Op> moved;
  const auto move_axis = [&](const auto* known) {
    if (known == nullptr) return;
    auto copy = *known;
    copy.axis = places[copy.axis];
    moved = Op(copy);
  };
  (move_axis(op.as<Ops>()), ...);
  return moved;
}

/// The op that does the same where all its operands and its result are transposed to `order`, if there is one.
[[nodiscard]] inline std::optional<Op> in_order(const Op& op, const Axes& order) {
  if (op.is_pointwise() || op.as<StopGradient>() != nullptr) return op;
  const Axes places = inverse(order);
  const auto moved = [&](const Axes& axes) {
    Axes result = permuted(places, axes);
    std::ranges::sort(result);
    return result;
  };
  if (const auto* mean = op.as<Mean>()) return Op(Mean{moved(mean->axes)});
  if (op.as<Sum>() != nullptr) return Op(Sum{{op.reduction().opcode, moved(op.reduction().axes)}});
  if (op.as<Extremum>() != nullptr) return Op(Extremum{{op.reduction().opcode, moved(op.reduction().axes)}});
  return with_axis_moved<Slice, Tail, Stride, Pad, Concat, Splice, Interleave, Flip, Roll, op::Softmax, op::LogSoftmax>(
      op, places);
}

}  // namespace tsched::detail

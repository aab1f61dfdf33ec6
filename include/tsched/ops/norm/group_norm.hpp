#pragma once

// With channels last, a group is a few bytes of every pixel. So the passes over the tensor keep totals for each channel
// of each sample, which reads whole pixels, and only those totals are combined by group.

#include "tsched/ops/api/norm/group_norm.hpp"
#include "tsched/ops/norm/batch_norm.hpp"
#include "tsched/ops/norm/norm.hpp"

namespace tsched::detail {

/// The axes between the batch and the channels.
[[nodiscard]] inline Axes pixel_axes(Value x) {
  Axes axes = first_axes(x.rank() - 1);
  axes.erase(axes.begin());
  return axes;
}

[[nodiscard]] inline Value sum_of_pixels(Value x) { return sum_keeping(x, pixel_axes(x)); }

}  // namespace tsched::detail

#pragma once

#include <numbers>

#include "tsched/ops/api/norm/batch_norm.hpp"
#include "tsched/ops/control/reassign.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/ops/math.hpp"
#include "tsched/ops/norm/moments.hpp"

namespace tsched::detail {

/// Batch norm's gradient is a main term plus corrections that are often below its last bit. If that term has been
/// rounded to 16 bits, rounding the sum always drops them. So it is kept divided by this factor: multiplied back, it
/// lies between 16-bit numbers, and the corrections count on average.
inline constexpr double dither = std::numbers::phi;

/// Sums over every axis but the channels', the last.
[[nodiscard]] inline Value per_channel(Value x) {
  return reshape(sum_keeping(x, first_axes(x.rank() - 1)), {x.shape().back()});
}

/// A norm's results after the first are statistics, which only its own gradient differentiates through.
inline void refuse_second_derivative(const Backward& b) {
  for (std::size_t i = 1; i < b.grads.size(); ++i) {
    if (b.grad(i)) fail("its statistics have no gradient, so it has no second derivative");
  }
}

}  // namespace tsched::detail

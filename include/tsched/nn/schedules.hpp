#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>

#include "tsched/ops/math.hpp"

namespace tsched {

/// Gives a factor on the rate from the number of updates so far. Both are f32 scalars, so it runs on the device.
using RateSchedule = std::function<Value(Value updates)>;

namespace nn {

/// Rises in a line to 1 over `warmup` updates, and falls along half a cosine to `last` at update `total`.
[[nodiscard]] inline RateSchedule warmup_cosine(std::int64_t warmup, std::int64_t total, double last = 0) {
  if (warmup < 0 || total <= warmup)
    detail::fail("warmup_cosine: a warm-up of ", warmup, " does not fit in ", total, " updates");
  if (!(last >= 0) || std::isinf(last)) detail::fail("warmup_cosine: cannot fall to ", last, " times the rate");
  return [=](Value updates) {
    const Value progress = minimum((updates - warmup) / (total - warmup), 1);
    const Value falling = last + (1 - last) * 0.5 * (1 + cos(progress * std::numbers::pi));
    return warmup == 0 ? falling : where(updates < warmup, (updates + 1) / warmup, falling);
  };
}

/// Multiplies the rate by `factor` after every `period` updates.
[[nodiscard]] inline RateSchedule step_decay(std::int64_t period, double factor) {
  if (period < 1 || !(factor > 0) || std::isinf(factor))
    detail::fail("step_decay: the period ", period, " and the factor ", factor, " must be positive");
  return [=](Value updates) { return exp(cast(cast(updates / period, DType::i64), DType::f32) * std::log(factor)); };
}

}  // namespace nn
}  // namespace tsched

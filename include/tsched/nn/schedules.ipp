#pragma once

#include <cmath>
#include <numbers>

#include "tsched/nn/schedules.hpp"
#include "tsched/ops/math.hpp"

namespace tsched::nn {

TSCHED_API RateSchedule warmup_cosine(std::int64_t warmup, std::int64_t total, double last) {
  if (warmup < 0 || total <= warmup)
    detail::fail("warmup_cosine: a warm-up of ", warmup, " does not fit in ", total, " updates");
  if (!(last >= 0) || std::isinf(last)) detail::fail("warmup_cosine: cannot fall to ", last, " times the rate");
  return [=](Value updates) {
    const Value progress = minimum((updates - warmup) / (total - warmup), 1);
    const Value falling = last + (1 - last) * 0.5 * (1 + cos(progress * std::numbers::pi));
    return warmup == 0 ? falling : where(updates < warmup, (updates + 1) / warmup, falling);
  };
}

TSCHED_API RateSchedule warmup_linear(std::int64_t warmup, std::int64_t total) {
  if (warmup < 0 || total <= warmup)
    detail::fail("warmup_linear: a warm-up of ", warmup, " does not fit in ", total, " updates");
  return [=](Value updates) {
    const Value falling = maximum((total - updates) / (total - warmup), 0);
    return warmup == 0 ? falling : minimum(updates / warmup, falling);
  };
}

TSCHED_API RateSchedule step_decay(std::int64_t period, double factor) {
  if (period < 1 || !(factor > 0) || std::isinf(factor))
    detail::fail("step_decay: the period ", period, " and the factor ", factor, " must be positive");
  return [=](Value updates) { return exp(cast(cast(updates / period, DType::i64), DType::f32) * std::log(factor)); };
}

}  // namespace tsched::nn

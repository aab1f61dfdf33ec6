#pragma once

#include <cstdint>
#include <functional>

#include "tsched/graph/api.hpp"

namespace tsched {

/// Gives a factor on the rate from the number of updates so far. Both are f32 scalars, so it runs on the device.
using RateSchedule = std::function<Value(Value updates)>;

namespace nn {

/// Rises in a line to 1 over `warmup` updates, and falls along half a cosine to `last` at update `total`.
[[nodiscard]] TSCHED_API RateSchedule warmup_cosine(std::int64_t warmup, std::int64_t total, double last = 0);

/// Rises in a line from 0 to 1 over `warmup` updates, and falls in a line to 0 at update `total`.
[[nodiscard]] TSCHED_API RateSchedule warmup_linear(std::int64_t warmup, std::int64_t total);

/// Multiplies the rate by `factor` after every `period` updates.
[[nodiscard]] TSCHED_API RateSchedule step_decay(std::int64_t period, double factor);

}  // namespace nn

}  // namespace tsched

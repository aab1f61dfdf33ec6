#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "tsched/core/hash.hpp"
#include "tsched/graph/boundary.hpp"
#include "tsched/nn/init.hpp"

namespace tsched::nn {

TSCHED_API Initializer uniform(double low, double high) {
  if (!(low <= high) || std::isinf(high - low)) detail::fail("uniform: ", low, " to ", high, " is no finite range");
  return Initializer([=](std::uint64_t bits) { return low + (high - low) * detail::unit_interval(bits); });
}

TSCHED_API Initializer normal(double mean, double deviation) {
  if (!(deviation >= 0) || !std::isfinite(mean + deviation))
    detail::fail("normal: there is none of mean ", mean, " and deviation ", deviation);
  return Initializer([=](std::uint64_t bits) {
    const double radius = std::sqrt(-2 * std::log(1.0 - detail::unit_interval(bits)));
    return mean + deviation * radius * std::cos(2 * std::numbers::pi * detail::unit_interval(bits << 24U));
  });
}

}  // namespace tsched::nn

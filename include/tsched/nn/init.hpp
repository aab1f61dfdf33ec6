#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "tsched/core/hash.hpp"
#include "tsched/graph/boundary.hpp"

namespace tsched::nn {

[[nodiscard]] inline Initializer uniform(double low, double high) {
  return Initializer([=](std::uint64_t bits) { return low + (high - low) * detail::unit_interval(bits); });
}

[[nodiscard]] inline Initializer normal(double mean, double deviation) {
  return Initializer([=](std::uint64_t bits) {
    const double radius = std::sqrt(-2 * std::log(1.0 - detail::unit_interval(bits)));
    return mean + deviation * radius * std::cos(2 * std::numbers::pi * detail::unit_interval(bits << 24U));
  });
}

}  // namespace tsched::nn

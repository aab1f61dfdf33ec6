#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <tsched/tsched.hpp>

namespace tsched::bench {

using Clock = std::chrono::steady_clock;

inline double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// The median of seven rounds of ten steps, after one round to warm up.
inline double time_step(Program& step) {
  constexpr int steps = 10;
  std::array<double, 8> rounds{};
  for (double& round : rounds) {
    step.wait();
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < steps; ++i) step();
    step.wait();
    round = milliseconds_since(start) / steps;
  }
  std::sort(rounds.begin() + 1, rounds.end());
  return rounds[4];
}

}  // namespace tsched::bench

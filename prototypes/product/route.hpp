#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <functional>
#include <string>

#include "kernels.hpp"
#include "operands.hpp"

namespace prototype {

// One way to compute a problem.
struct Route {
  std::string name;
  std::function<void(const Operands&)> enqueue;
};

inline constexpr const char* add_to_bf16 = "add_partials<true>";
inline constexpr const char* add_to_f32 = "add_partials<false>";

// Adds `count` arrays of `size` floats. The more arrays, the more threads share each element.
inline void add_partials(const Kernel& kernel, const float* partials, int count, std::size_t size, void* result) {
  const unsigned down = std::clamp(std::bit_floor(count / 4U), 1U, 32U), across = streaming_threads / down;
  const int fours = static_cast<int>(size / 4);
  kernel.launch({.grid = dim3(ceil_div(fours, across)), .block = dim3(across, down)}, partials, count, fours, result);
}

}  // namespace prototype

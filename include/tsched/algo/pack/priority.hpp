#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tsched/algo/pack/problem.hpp"

namespace tsched::detail::packing {

/// One for each block. A block of higher priority is placed earlier, and so lower. They are logarithms in fixed point,
/// because floating point would let the maths library change a packing.
using Priorities = std::vector<std::int64_t>;

/// What being twice as long, or twice as large, adds to a priority.
inline constexpr std::int64_t doubling = std::int64_t{1} << 20;

/// log2 of a positive `value`, exact at powers of two and linear between them.
[[nodiscard]] constexpr std::int64_t fixed_log2(std::uint64_t value) {
  const int zeros = std::countl_zero(value);
  return (62 - zeros) * doubling + static_cast<std::int64_t>((value << zeros) >> 43U);
}

/// A priority rule: the weights, over 1024, of the logarithms of a block's length, size and peak load.
struct Rule {
  std::int64_t length, size, load;
};

inline constexpr Rule longest_first{.length = 1024, .size = 1, .load = 0};
inline constexpr std::array<Rule, 4> greedy_rules{{longest_first, {1024, 300, 30'000}, {1024, 1024, 0}, {1, 1024, 0}}};

/// The greatest load in each block's sections.
[[nodiscard]] inline std::vector<std::int64_t> peak_loads(const Problem& problem) {
  std::vector<std::int64_t> peaks(problem.blocks.size());
  std::vector<std::size_t> maxima;  // A monotonic stack of sections: the latest and fullest is at the bottom.
  std::size_t section = problem.sections();
  for (std::size_t b = peaks.size(); b-- > 0;) {
    const Block& block = problem.blocks[b];
    while (section > block.begin) {
      --section;
      while (!maxima.empty() && problem.loads[maxima.back()] <= problem.loads[section]) maxima.pop_back();
      maxima.push_back(section);
    }
    const auto too_late = [&](std::size_t maximum) { return maximum >= block.end; };
    peaks[b] = problem.loads[*std::partition_point(maxima.begin(), maxima.end(), too_late)];
  }
  return peaks;
}

[[nodiscard]] inline Priorities prioritize(const Problem& problem, const Rule& rule) {
  const auto scale = [](std::int64_t bytes) { return fixed_log2(static_cast<std::uint64_t>(bytes)); };
  Priorities priorities = peak_loads(problem);
  for (std::size_t b = 0; b < priorities.size(); ++b) {
    const Block& block = problem.blocks[b];
    priorities[b] =
        (rule.length * fixed_log2(block.length()) + rule.size * scale(block.size) + rule.load * scale(priorities[b])) /
        1024;
  }
  return priorities;
}

[[nodiscard]] inline Order highest_priority_first(Priorities priorities) {
  for (std::int64_t& priority : priorities) priority = -priority;
  return order_by(priorities);
}

/// A linear congruential generator. The standard's distributions differ between libraries.
class Random {
 public:
  /// From 0 to `limit` - 1, where `limit` is at most 2^32.
  std::int64_t below(std::int64_t limit) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<std::int64_t>(((state_ >> 32U) * static_cast<std::uint64_t>(limit)) >> 32U);
  }
  std::size_t pick(std::size_t count) { return static_cast<std::size_t>(below(static_cast<std::int64_t>(count))); }

 private:
  std::uint64_t state_ = 1;
};

}  // namespace tsched::detail::packing

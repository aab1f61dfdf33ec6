#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tsched/algo/pack/problem.hpp"

namespace tsched::detail::packing {

/// One for each block: the higher, the lower it wants to lie. They are logarithms in fixed point, because floating
/// point would let the maths library change a packing.
using Priorities = std::vector<std::int64_t>;

/// What being twice as long, or twice as large, adds to a priority.
inline constexpr std::int64_t octave = std::int64_t{1} << 20;

/// log2 of a positive `value`, exact at powers of two and linear between them.
[[nodiscard]] constexpr std::int64_t octaves(std::uint64_t value) {
  const int zeros = std::countl_zero(value);
  return (62 - zeros) * octave + static_cast<std::int64_t>((value << zeros) >> 43U);
}

/// How much a block's length, its size and the greatest load that it is part of count.
struct Rule {
  std::int64_t length, size, load;
};

inline constexpr Rule longest_first{.length = 1024, .size = 1, .load = 0};
inline constexpr std::array<Rule, 4> greedy_rules{{longest_first, {1024, 300, 30'000}, {1024, 1024, 0}, {1, 1024, 0}}};

/// The greatest load in each block's sections.
[[nodiscard]] inline std::vector<std::int64_t> peak_loads(const Problem& problem) {
  std::vector<std::int64_t> peaks(problem.blocks.size());
  std::vector<std::size_t> records;  // Sections fuller than all from the current one up to them, the latest first.
  std::size_t section = problem.sections();
  for (std::size_t b = peaks.size(); b-- > 0;) {
    const Block& block = problem.blocks[b];
    while (section > block.begin) {
      --section;
      while (!records.empty() && problem.loads[records.back()] <= problem.loads[section]) records.pop_back();
      records.push_back(section);
    }
    const auto too_late = [&](std::size_t record) { return record >= block.end; };
    peaks[b] = problem.loads[*std::partition_point(records.begin(), records.end(), too_late)];
  }
  return peaks;
}

[[nodiscard]] inline Priorities prioritize(const Problem& problem, const Rule& rule) {
  const auto scale = [](std::int64_t bytes) { return octaves(static_cast<std::uint64_t>(bytes)); };
  Priorities priorities = peak_loads(problem);
  for (std::size_t b = 0; b < priorities.size(); ++b) {
    const Block& block = problem.blocks[b];
    priorities[b] =
        (rule.length * octaves(block.length()) + rule.size * scale(block.size) + rule.load * scale(priorities[b])) /
        1024;
  }
  return priorities;
}

[[nodiscard]] inline Order most_urgent_first(Priorities priorities) {
  for (std::int64_t& priority : priorities) priority = -priority;
  return order_by(priorities);
}

/// A linear congruential generator. The standard's distributions differ between libraries.
class Dice {
 public:
  /// From 0 to `sides` - 1, for up to 2^32 sides.
  std::int64_t roll(std::int64_t sides) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<std::int64_t>(((state_ >> 32U) * static_cast<std::uint64_t>(sides)) >> 32U);
  }
  std::size_t pick(std::size_t count) { return static_cast<std::size_t>(roll(static_cast<std::int64_t>(count))); }

 private:
  std::uint64_t state_ = 1;
};

}  // namespace tsched::detail::packing

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "tsched/algo/pack/problem.hpp"

namespace tsched::detail::packing {

/// Blocks that can be packed on their own, from `base` upward.
struct Part {
  /// By rising `begin`.
  std::vector<std::size_t> blocks;
  std::int64_t base = 0;
};

/// Splits a problem at each time that no block spans. A block that is live throughout a part goes to its bottom, which
/// costs nothing, and the rest may split again. `offsets` is rearranged to match, and the arena does not grow.
[[nodiscard]] inline std::vector<Part> split(const std::vector<Block>& blocks, std::vector<std::int64_t>& offsets) {
  std::vector<Part> parts, uncut(1);
  uncut[0].blocks.resize(blocks.size());
  std::iota(uncut[0].blocks.begin(), uncut[0].blocks.end(), std::size_t{0});
  while (!uncut.empty()) {
    const Part whole = std::move(uncut.back());
    uncut.pop_back();
    for (auto next = whole.blocks.begin(); next != whole.blocks.end();) {
      Part part{{}, whole.base};
      Span span = blocks[*next];
      for (; next != whole.blocks.end() && blocks[*next].meets(span); ++next) {
        span.cover(blocks[*next]);
        part.blocks.push_back(*next);
      }
      const auto spanning =
          std::find_if(part.blocks.begin(), part.blocks.end(), [&](std::size_t b) { return blocks[b].contains(span); });
      if (spanning == part.blocks.end()) {
        parts.push_back(std::move(part));
        continue;
      }
      const std::size_t bottom = *spanning;
      part.blocks.erase(spanning);
      for (const std::size_t b : part.blocks) {
        if (offsets[b] < offsets[bottom]) offsets[b] += blocks[bottom].size;
      }
      offsets[bottom] = part.base;
      part.base += blocks[bottom].size;
      uncut.push_back(std::move(part));
    }
  }
  return parts;
}

/// The part as a problem of its own, whose buffers are the part's blocks.
[[nodiscard]] inline Problem isolate(const std::vector<Block>& blocks, const Part& part) {
  std::vector<algo::Lifetime> lifetimes;
  for (const std::size_t b : part.blocks) {
    lifetimes.push_back(
        {static_cast<std::int64_t>(blocks[b].begin), static_cast<std::int64_t>(blocks[b].end), blocks[b].size});
  }
  return {lifetimes, 1};
}

}  // namespace tsched::detail::packing

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "tsched/core/bytes.hpp"
#include "tsched/core/error.hpp"

namespace tsched::algo {

/// A buffer of `size` bytes that is live on [lower, upper).
struct Lifetime {
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  std::int64_t size = 0;

  bool operator==(const Lifetime&) const = default;
};

/// One offset for each buffer. Buffers that are live together share no byte.
struct Packing {
  std::vector<std::int64_t> offsets{};
  /// The arena's size, a multiple of the alignment.
  std::int64_t bytes = 0;

  bool operator==(const Packing&) const = default;
};

}  // namespace tsched::algo

namespace tsched::detail::packing {

inline constexpr std::int64_t unbounded = std::numeric_limits<std::int64_t>::max();

/// The sections [begin, end).
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] std::size_t length() const { return end - begin; }
  [[nodiscard]] bool meets(Span other) const { return begin < other.end && other.begin < end; }
  [[nodiscard]] bool contains(Span other) const { return begin <= other.begin && other.end <= end; }
  void cover(Span other) { *this = {std::min(begin, other.begin), std::max(end, other.end)}; }
};

/// A buffer and the sections it is live in. Its size is aligned, so every sum of sizes is too.
struct Block : Span {
  std::int64_t size = 0;
};

/// Blocks by index, the highest priority first.
using Order = std::vector<std::size_t>;

/// Indices by rising key. Every order goes through here, so that one sort is compiled and ties are broken
/// alike by every standard library.
[[nodiscard]] inline Order order_by(std::span<const std::int64_t> keys) {
  Order order(keys.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::sort(order.begin(), order.end(),
            [&](std::size_t a, std::size_t b) { return keys[a] != keys[b] ? keys[a] < keys[b] : a < b; });
  return order;
}

/// Lifetimes with time compressed to *sections*: the maximal sets of buffers that are live together.
struct Problem {
  /// The buffers that need room, by rising `begin`.
  std::vector<Block> blocks;
  /// The index of each block's buffer.
  std::vector<std::size_t> buffers;
  /// The bytes live in each section.
  std::vector<std::int64_t> loads;
  /// No arena is smaller: the greatest load, or a buffer that is never live, which must still lie inside.
  std::int64_t least = 0;

  Problem(std::span<const algo::Lifetime> lifetimes, std::int64_t alignment) {
    if (alignment < 1) fail("the alignment must be at least 1, not ", alignment);
    std::vector<std::int64_t> lowers, uppers, sizes;
    std::vector<std::size_t> live;
    std::int64_t total = 0;  // No offset exceeds it, so nothing after this check can overflow.
    for (std::size_t i = 0; i < lifetimes.size(); ++i) {
      const auto [lower, upper, size] = lifetimes[i];
      if (size < 0) fail("buffer ", i, " has the negative size ", size);
      if (upper < lower) fail("buffer ", i, " ends at ", upper, ", before it starts at ", lower);
      const std::int64_t aligned = checked_multiply(ceil_div(size, alignment), alignment);
      total = checked_add(total, aligned);
      least = std::max(least, aligned);
      if (size == 0 || lower == upper) continue;
      live.push_back(i);
      lowers.push_back(lower);
      uppers.push_back(upper);
      sizes.push_back(aligned);
    }

    const Order starts = order_by(lowers);
    std::vector<std::size_t> block_of(live.size());
    std::int64_t load = 0;
    for (const std::size_t ending : order_by(uppers)) {
      const std::size_t before = blocks.size();
      while (blocks.size() < starts.size() && lowers[starts[blocks.size()]] < uppers[ending]) {
        const std::size_t starting = starts[blocks.size()];
        block_of[starting] = blocks.size();
        blocks.push_back({{.begin = loads.size()}, sizes[starting]});
        buffers.push_back(live[starting]);
        load += sizes[starting];
      }
      if (blocks.size() > before) loads.push_back(load);
      least = std::max(least, load);
      blocks[block_of[ending]].end = loads.size();
      load -= sizes[ending];
    }
  }

  [[nodiscard]] std::size_t sections() const { return loads.size(); }
};

}  // namespace tsched::detail::packing

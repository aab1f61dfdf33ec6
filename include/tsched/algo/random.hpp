#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace tsched::detail::planning {

/// SplitMix64. The standard's distributions differ from one library to the next, and plans must not.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31U);
  }

  /// `limit` is at most 2^32.
  std::size_t below(std::size_t limit) { return (next() >> 32U) * limit >> 32U; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  /// Above 0, and at most 1.
  double fraction() { return static_cast<double>((next() >> 11U) + 1) * 0x1p-53; }
  /// From 1 to `limit`, with each order of magnitude about as likely as the next.
  std::size_t up_to(std::size_t limit) {
    return 1 + below(std::min(limit, std::size_t{1} << below(std::bit_width(limit) + 1)));
  }
  std::size_t among(const std::vector<std::size_t>& items) { return items[below(items.size())]; }

 private:
  std::uint64_t state_;
};

}  // namespace tsched::detail::planning

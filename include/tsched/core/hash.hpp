#pragma once

#include <cstdint>
#include <string_view>

namespace tsched::detail {

/// Folds `word` into `key`. For one key, consecutive words give the SplitMix64 sequence, so it serves as a
/// counter-based random generator. Generated kernels repeat it, and saved seeds depend on it.
[[nodiscard]] constexpr std::uint64_t mix(std::uint64_t key, std::uint64_t word) {
  std::uint64_t z = key + (word + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27U)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31U);
}

/// The top 24 bits, as a number in [0, 1).
[[nodiscard]] constexpr float unit_interval(std::uint64_t bits) { return static_cast<float>(bits >> 40U) * 0x1p-24F; }

[[nodiscard]] constexpr std::uint64_t hash_text(std::string_view text, std::uint64_t key = 0) {
  for (const char letter : text) key = mix(key, static_cast<unsigned char>(letter));
  return key;
}

}  // namespace tsched::detail

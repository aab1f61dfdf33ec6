#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "tsched/core/hash.hpp"

namespace tsched::detail {

/// A hash for long texts, which takes eight bytes at a time. It depends on the machine's byte order, so it must not
/// decide any result.
[[nodiscard]] inline std::uint64_t checksum(std::string_view text, std::uint64_t key = 0) {
  key = mix(key, text.size());
  for (std::uint64_t word = 0; text.size() >= sizeof word; text.remove_prefix(sizeof word)) {
    std::memcpy(&word, text.data(), sizeof word);
    key = mix(key, word);
  }
  return hash_text(text, key);
}

}  // namespace tsched::detail

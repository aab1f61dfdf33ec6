#pragma once

#include <cstddef>
#include <string_view>

namespace tsched::detail {

/// Whether the pattern is the whole name, or its start up to a dot. A `*` stands for any characters, dots included.
[[nodiscard]] inline bool matches_pattern(std::string_view name, std::string_view pattern) {
  // Only the last star so far ever needs to take more characters.
  std::size_t after_star = 0;
  std::size_t taken = 0;
  for (std::size_t n = 0, p = 0;;) {
    if (p == pattern.size() && (n == name.size() || name[n] == '.' || pattern.ends_with('.'))) return true;
    if (p < pattern.size() && pattern[p] == '*') {
      after_star = ++p;
      taken = n;
    } else if (p < pattern.size() && n < name.size() && pattern[p] == name[n]) {
      ++p;
      ++n;
    } else if (after_star > 0 && taken < name.size()) {
      p = after_star;
      n = ++taken;
    } else {
      return false;
    }
  }
}

}  // namespace tsched::detail

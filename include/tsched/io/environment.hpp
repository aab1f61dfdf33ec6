#pragma once

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "tsched/core/error.hpp"

namespace tsched::detail {

/// Empty if it is not set.
[[nodiscard]] inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Whether TSCHED_LOG, a list with commas, names the topic.
[[nodiscard]] inline bool logs(std::string_view topic) {
  constexpr std::array<std::string_view, 5> topics{"plan", "passes", "tuning", "fallbacks", "all"};
  const std::string list = environment("TSCHED_LOG");
  bool found = false;
  for (std::size_t begin = 0; begin < list.size();) {
    const std::size_t end = std::min(list.find(',', begin), list.size());
    const std::string_view word = std::string_view(list).substr(begin, end - begin);
    if (std::ranges::find(topics, word) == topics.end())
      fail("TSCHED_LOG has no topic '", word, "'; the topics are: ", join(topics));
    found = found || word == topic || word == "all";
    begin = end + 1;
  }
  return found;
}

template <Printable... Parts>
void log_line(std::string_view topic, const Parts&... parts) {
  if (logs(topic)) std::fputs(cat("tsched: ", parts..., "\n").c_str(), stderr);
}

}  // namespace tsched::detail

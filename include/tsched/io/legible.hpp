#pragma once

// Numbers and users' names as people read them. Nothing here depends on a locale.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "tsched/core/error.hpp"

namespace tsched::detail {

[[nodiscard]] inline std::string with_decimals(double value, int decimals) {
  std::array<char, 400> text{};
  return {text.data(),
          std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed, decimals).ptr};
}

[[nodiscard]] inline std::string byte_count(std::int64_t bytes) {
  if (bytes < 1024) return cat(bytes, " B");
  const int unit = bytes < 1 << 20 ? 0 : bytes < 1 << 30 ? 1 : 2;
  constexpr std::array units{" KiB", " MiB", " GiB"};
  return with_decimals(static_cast<double>(bytes) / (1024 << (10 * unit)), 2) + units[unit];
}

[[nodiscard]] inline std::string duration(double microseconds) {
  return microseconds < 1e3 ? with_decimals(microseconds, 1) + " us" : with_decimals(microseconds / 1e3, 2) + " ms";
}

/// "1 step", "2 steps".
[[nodiscard]] inline std::string counted(std::int64_t count, std::string_view noun) {
  return cat(count, " ", noun, count == 1 ? "" : "s");
}

/// The file's name without its folders, and the line. Empty if there is none.
[[nodiscard]] inline std::string short_site(const Site& site) {
  const std::string_view path = site.file_name();
  return site.line() == 0 ? "" : cat(path.substr(path.rfind('/') + 1), ":", site.line());
}

/// The length of the UTF-8 sequence that starts the text, or 0 if it is invalid or no character that can be shown.
[[nodiscard]] inline std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x7f) return 1;
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  std::uint32_t code = lead & (0x7fU >> length);
  for (const char letter : text.substr(1, length - 1)) {
    if ((static_cast<unsigned char>(letter) & 0xc0U) != 0x80) return 0;
    code = code << 6U | (static_cast<unsigned char>(letter) & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 5> least{0, 0, 0xa0, 0x800, 0x10000};
  const bool is_reserved = (code >= 0xd800 && code < 0xe000) || code == 0xfffe || code == 0xffff || code > 0x10ffff;
  return code < least[length] || is_reserved ? 0 : length;
}

/// One line of valid UTF-8, of at most so many characters and then "...". A control character becomes its picture, such
/// as U+240A for a newline, and an invalid byte becomes U+FFFD.
[[nodiscard]] inline std::string legible(std::string_view text, std::size_t most = SIZE_MAX) {
  std::string line;
  for (; !text.empty() && most > 0; --most) {
    const std::size_t length = character_length(text);
    if (const auto byte = static_cast<unsigned char>(text[0]); byte < ' ') {
      line.append("\xe2\x90").push_back(static_cast<char>(0x80 + byte));
    } else {
      line += length > 0 ? text.substr(0, length) : "\xef\xbf\xbd";
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text.empty() ? line : line + "...";
}

}  // namespace tsched::detail

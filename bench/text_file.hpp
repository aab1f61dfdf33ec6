#pragma once

// What the readers of JSON and CSV share.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "tsched/core/error.hpp"
#include "tsched/io/file.hpp"

namespace tsched::bench {

inline constexpr std::int64_t max_text_bytes = std::int64_t{256} << 20U;

/// Puts the file's name before the action's errors.
template <std::invocable Action>
auto naming(std::string_view file, const Action& action) try {
  return action();
} catch (const Error& error) {
  detail::fail(file, ": ", error.what());
}

/// All of a file or a pipe. A named pipe that nobody writes to is empty, and is not awaited.
[[nodiscard]] inline std::string read_text(const std::string& path) {
  const detail::Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (!file.is_open() || ::fstat(file.number(), &status) != 0 || ::fcntl(file.number(), F_SETFL, 0) != 0)
    detail::fail_with_errno("open the file");
  std::string text;
  for (std::array<char, 1U << 16U> chunk{}; status.st_size <= max_text_bytes && std::ssize(text) <= max_text_bytes;) {
    const auto count = ::read(file.number(), chunk.data(), chunk.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) detail::fail_with_errno("read the file");
    if (count == 0 && text.empty()) detail::fail("is empty");
    if (count == 0) return text;
    text.append(chunk.data(), count);
  }
  detail::fail("is larger than ", max_text_bytes >> 20U, " MiB");
}

/// The text without its byte order mark.
[[nodiscard]] inline std::string_view as_utf8(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) detail::fail("is UTF-16 or binary; save it as UTF-8");
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

[[nodiscard]] inline std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

/// Enough of a field for a message.
[[nodiscard]] inline std::string excerpt(const std::string& field) {
  return "'" + (field.size() > 40 ? field.substr(0, 40) + "..." : field) + "'";
}

}  // namespace tsched::bench

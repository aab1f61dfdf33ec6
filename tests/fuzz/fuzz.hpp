#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace fuzz {

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", what);
  std::abort();
}

inline std::string_view text_of(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// The path of a file in memory that holds the bytes until the next call.
inline std::string file_of(std::string_view bytes) {
  static const int file = ::memfd_create("input", 0);
  require(::ftruncate(file, 0) == 0 && ::pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
          "the input can be stored");
  return "/proc/self/fd/" + std::to_string(file);
}

/// What was read, or nothing if it was refused. Any other exception is a finding.
template <class Refusal, std::invocable Read>
std::optional<std::invoke_result_t<Read>> unless_refused(const Read& read) try {
  return read();
} catch (const Refusal&) {
  return std::nullopt;
}

}  // namespace fuzz

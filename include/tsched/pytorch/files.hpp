#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>

namespace tsched::detail::pt2 {

inline constexpr std::int64_t most_files = 1'000'000;

/// An archive's files. This is all that the precompiled library knows of zip, so it needs no zip library.
struct Files {
  std::map<std::string, std::int64_t> sizes;
  /// Fills the bytes with the whole of a file. Any thread may call it.
  std::function<void(const std::string& name, std::span<std::byte> bytes)> read;
};

}  // namespace tsched::detail::pt2

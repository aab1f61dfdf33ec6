#pragma once

#include <concepts>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace tsched {

/// Every failure that tsched reports.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The line of the user's program that asked for something.
using Site = std::source_location;

namespace detail {

template <class T>
concept Printable = std::convertible_to<T, std::string_view> || std::is_arithmetic_v<T> ||
                    requires(const T& value) { to_string(value); } || std::same_as<T, Site>;

template <Printable T>
[[gnu::noinline]] void append(std::string& text, const T& part) {
  if constexpr (std::convertible_to<T, std::string_view> || std::same_as<T, char>) {
    text += part;
  } else if constexpr (std::is_arithmetic_v<T>) {
    text += std::to_string(part);
  } else if constexpr (std::same_as<T, Site>) {
    text.append(part.file_name()).append(":").append(std::to_string(part.line()));
  } else {
    text += to_string(part);
  }
}

/// The parts written one after another. String literals decay, so that one instantiation serves every length.
template <Printable... Parts>
[[nodiscard, gnu::always_inline]] inline std::string cat(const Parts&... parts) {
  std::string text;
  (append<std::decay_t<const Parts>>(text, parts), ...);
  return text;
}

template <Printable... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  throw Error(cat(parts...));
}

template <class Range>
  requires Printable<typename Range::value_type>
[[nodiscard]] std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    first = false;
    append(text, item);
  }
  return text;
}

}  // namespace detail
}  // namespace tsched

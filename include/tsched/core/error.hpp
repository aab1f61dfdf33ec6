#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <new>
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

/// An error that only the data shows, such as an index out of range.
class FaultError : public Error {
 public:
  using Error::Error;
};

/// The line of the user's program that asked for something, in any language.
class Site {
 public:
  constexpr Site() = default;
  /// The file's name must outlive every graph, program and report that has the site.
  constexpr Site(const char* file, std::uint32_t number) : file_(file), line_(number) {}
  constexpr Site(std::source_location where) : Site(where.file_name(), where.line()) {}

  [[nodiscard]] static constexpr Site current(const char* file = __builtin_FILE(),
                                              std::uint32_t number = __builtin_LINE()) {
    return {file, number};
  }

  [[nodiscard]] constexpr const char* file_name() const { return file_; }
  [[nodiscard]] constexpr std::uint32_t line() const { return line_; }

 private:
  const char* file_ = "";
  std::uint32_t line_ = 0;
};

namespace detail {

template <class T>
concept Printable = std::convertible_to<T, std::string_view> || std::is_arithmetic_v<T> ||
                    requires(const T& value) { to_string(value); } || std::same_as<T, Site>;

/// One part of a text, by reference. Texts are built from lists of these, so a message adds little code.
class Piece {
 public:
  Piece(const char* literal) : part_(literal), write_(&write_literal) {}
  template <Printable T>
    requires(!std::convertible_to<T, const char*>)
  Piece(const T& part) : part_(&part), write_(&write<T>) {}

  void append_to(std::string& text) const { write_(text, part_); }

 private:
  static void write_literal(std::string& text, const void* part) { text += static_cast<const char*>(part); }

  template <Printable T>
  static void write(std::string& text, const void* erased) {
    const T& part = *static_cast<const T*>(erased);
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

  const void* part_;
  void (*write_)(std::string&, const void*);
};

[[nodiscard, gnu::noinline]] inline std::string text_of(std::initializer_list<Piece> pieces) {
  std::string text;
  for (const Piece& piece : pieces) piece.append_to(text);
  return text;
}

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(std::initializer_list<Piece> pieces) {
  throw Error(text_of(pieces));
}

/// The parts written one after another.
template <Printable... Parts>
[[nodiscard]] std::string cat(const Parts&... parts) {
  return text_of({parts...});
}

template <Printable... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw_error({parts...});
}

/// Runs the action. If the host's memory runs out, that becomes an Error which names the purpose: "plan the graph".
template <std::invocable Action>
decltype(auto) with_memory_to(std::string_view purpose, const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    fail("the host has not enough memory to ", purpose);
  }
}

template <class Range>
  requires Printable<typename Range::value_type>
[[nodiscard]] std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    first = false;
    Piece(item).append_to(text);
  }
  return text;
}

}  // namespace detail
}  // namespace tsched

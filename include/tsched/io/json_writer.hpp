#pragma once

#include <cmath>
#include <concepts>
#include <functional>
#include <initializer_list>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tsched/io/legible.hpp"

namespace tsched::detail {

/// The text of one JSON value. It has no `<`, so it may also stand in an HTML script element.
class JsonText {
 public:
  JsonText(const char* text) : JsonText(std::string(text)) {}

  /// Control characters survive, and an invalid byte becomes U+FFFD.
  JsonText(const std::string& text) : text_("\"") {
    constexpr std::string_view digits = "0123456789abcdef";
    for (std::string_view rest = text; !rest.empty();) {
      const auto byte = static_cast<unsigned char>(rest[0]);
      const std::size_t length = character_length(rest);
      // Perfetto misses the end of a string that ends in two backslashes.
      if (byte < ' ' || byte == '<' || byte == '\\' || byte == 0x7f) {
        text_ += cat("\\u00", digits[byte / 16], digits[byte % 16]);
      } else {
        if (byte == '"') text_ += '\\';
        text_ += length > 0 ? rest.substr(0, length) : "\\ufffd";
      }
      rest.remove_prefix(length > 0 ? length : 1);
    }
    text_ += '"';
  }

  template <std::integral T>
  JsonText(T value) : text_(!std::same_as<T, bool> ? std::to_string(value)
                            : value                ? "true"
                                                   : "false") {}

  /// To three decimals, which for microseconds is a nanosecond.
  JsonText(double value) : text_(std::isfinite(value) ? with_decimals(value, 3) : "null") {}

  template <class T>
    requires std::is_arithmetic_v<T>
  JsonText(const std::optional<T>& value) : text_(value ? JsonText(*value).text_ : "null") {}

  template <std::ranges::input_range Items,
            std::invocable<std::ranges::range_reference_t<const Items>> Convert = std::identity>
  [[nodiscard]] static JsonText array(const Items& items, Convert convert = {}) {
    JsonText result;
    for (const auto& item : items) {
      const JsonText& value = convert(item);
      if (!result.text_.empty()) result.text_ += value.text_[0] == '{' ? ",\n" : ",";
      result.text_ += value.text_;
    }
    result.text_ = cat("[", result.text_, "]");
    return result;
  }

  /// The keys are ours, and need no escapes.
  [[nodiscard]] static JsonText object(std::initializer_list<std::pair<const char*, JsonText>> members) {
    JsonText result;
    for (const auto& [key, value] : members)
      result.text_ += cat(result.text_.empty() ? "\"" : ",\"", key, "\":", value.text_);
    result.text_ = cat("{", result.text_, "}");
    return result;
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  JsonText() = default;

  std::string text_;
};

}  // namespace tsched::detail

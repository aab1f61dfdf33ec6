#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/core/error.hpp"

namespace tsched::detail {

/// As much of JSON as our files need. Unlike `nlohmann::json` it keeps repeated keys, so they can be refused,
/// and it is quick to compile.
struct Json {
  /// A `count` is an integer from 0 to 2^63 - 1, and any other number is a `real`.
  enum class Kind : std::uint8_t { null, boolean, count, real, string, array, object };

  Kind kind = Kind::null;
  std::int64_t count = 0;  ///< of a negative integer and a boolean too
  double real = 0;         ///< of a count too
  std::string text;
  std::string key;  ///< its name in the enclosing object
  std::vector<Json> children;
};

/// Bounds the memory and the stack that a short text can claim.
struct JsonLimits {
  std::size_t depth;
  std::size_t values;
};

/// Builds a Json from nlohmann-json's SAX events.
class JsonBuilder {
 public:
  explicit JsonBuilder(JsonLimits limits) : limits_(limits) {}

  [[nodiscard]] Json take() { return std::move(document_.children.front()); }

  bool null() { return add(Json::Kind::null); }
  bool boolean(bool value) {
    add(Json::Kind::boolean);
    newest().count = value ? 1 : 0;
    return true;
  }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }  // text has none
  bool number_float(double value, const std::string& /*text*/) {
    add(Json::Kind::real);
    newest().real = value;
    return true;
  }
  bool number_integer(std::int64_t negative) {
    number_float(static_cast<double>(negative), {});
    newest().count = negative;
    return true;
  }
  bool number_unsigned(std::uint64_t value) {
    add(std::in_range<std::int64_t>(value) ? Json::Kind::count : Json::Kind::real);
    newest().count = static_cast<std::int64_t>(value);
    newest().real = static_cast<double>(value);
    return true;
  }
  bool string(std::string& text) {
    add(Json::Kind::string);
    newest().text = std::move(text);
    return true;
  }
  bool key(std::string& text) {
    key_ = std::move(text);
    return true;
  }
  bool start_array(std::size_t /*size*/) { return enter(Json::Kind::array); }
  bool start_object(std::size_t /*size*/) { return enter(Json::Kind::object); }
  bool end_array() { return leave(); }
  bool end_object() { return leave(); }
  static bool parse_error(std::size_t position, const std::string& /*token*/, const std::exception& error) {
    // The parser's message starts with a code, and may quote a token of any length.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);
    fail("invalid JSON at byte ", position, ": ",
         cause.substr(0, std::min<std::size_t>(cause.find("; last read"), 200)));
  }

 private:
  Json& innermost() { return open_.empty() ? document_ : *open_.back(); }
  Json& newest() { return innermost().children.back(); }

  [[gnu::noinline]] bool add(Json::Kind kind) {
    if (++values_ > limits_.values) fail("JSON with more than ", limits_.values, " values");
    Json& value = innermost().children.emplace_back();
    value.kind = kind;
    value.key.swap(key_);
    return true;
  }
  bool enter(Json::Kind kind) {
    if (open_.size() == limits_.depth) fail("JSON nested more than ", limits_.depth, " deep");
    add(kind);
    open_.push_back(&newest());
    return true;
  }
  bool leave() {
    open_.pop_back();
    return true;
  }

  JsonLimits limits_;
  std::size_t values_ = 0;
  Json document_;
  std::vector<Json*> open_;  ///< only the innermost grows, so none of them moves
  std::string key_;
};

[[nodiscard]] inline Json parse_json(std::string_view text, JsonLimits limits) {
  // The parser would take a zero byte for the end of the text.
  if (const auto zero = text.find('\0'); zero != std::string_view::npos) fail("invalid JSON at byte ", zero + 1);
  JsonBuilder builder(limits);
  nlohmann::json::sax_parse(text.begin(), text.end(), &builder);
  return builder.take();
}

/// `text` as a JSON string.
[[nodiscard]] inline std::string quote_json(std::string_view text) {
  constexpr std::string_view hex = "0123456789abcdef";
  std::string quoted = "\"";
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if (code < 0x20U) {
      quoted += cat("\\u00", hex[code / 16], hex[code % 16]);
    } else {
      if (c == '"' || c == '\\') quoted += '\\';
      quoted += c;
    }
  }
  return quoted + '"';
}

/// Asks the parser, so that what is written can be read back.
[[nodiscard]] inline bool is_utf8(std::string_view text) try {
  return parse_json(quote_json(text), {.depth = 0, .values = 1}).text == text;
} catch (const Error&) {
  return false;
}

}  // namespace tsched::detail

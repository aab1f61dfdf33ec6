#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <vector>

#include "tsched/core/error.hpp"

namespace tsched::bench {

/// One operand, and options written `--name value` or `--name=value`. Switches take no value.
class CommandLine {
 public:
  CommandLine(int argc, char** argv, std::string_view usage, std::initializer_list<std::string_view> options,
              std::initializer_list<std::string_view> switches = {})
      : usage_(usage) {
    for (int i = 1; i < argc; ++i) {
      const std::string word = argv[i];
      const std::string name = word.substr(0, word.find('='));
      if (word == "--help" || word == "-h") {
        help_ = true;
      } else if (std::ranges::count(switches, word) > 0) {
        values_[word].emplace_back();
      } else if (std::ranges::count(options, name) > 0) {
        if (name == word && ++i == argc) detail::fail(name, " needs a value");
        values_[name].emplace_back(name == word ? argv[i] : word.substr(name.size() + 1));
      } else if (word.starts_with('-') || operand_) {
        detail::fail("unexpected argument '", word, "'\n", usage_);
      } else {
        operand_ = word;
      }
    }
  }

  [[nodiscard]] bool wants_help() const { return help_; }

  [[nodiscard]] bool has_operand() const { return operand_.has_value(); }

  [[nodiscard]] std::string operand(std::string_view what) const {
    if (!operand_) detail::fail("no ", what, " given\n", usage_);
    return *operand_;
  }

  [[nodiscard]] bool has(const std::string& option) const { return values_.contains(option); }

  /// For an option that may be repeated.
  [[nodiscard]] std::vector<std::string> texts(const std::string& option) const {
    return has(option) ? values_.at(option) : std::vector<std::string>{};
  }

  [[nodiscard]] std::optional<std::string> text(const std::string& option) const {
    return has(option) ? std::optional(values_.at(option).back()) : std::nullopt;
  }

  /// The first of the choices, unless the option names another.
  [[nodiscard]] std::string choice(const std::string& option, const std::vector<std::string>& choices) const {
    const std::string word = text(option).value_or(choices.at(0));
    if (std::ranges::find(choices, word) == choices.end())
      detail::fail(option, " takes ", detail::join(choices, " or "), ", not '", word, "'");
    return word;
  }

  template <class T>
    requires std::is_arithmetic_v<T>
  [[nodiscard]] std::optional<T> number(const std::string& option, int least) const {
    const std::optional<std::string> word = text(option);
    return word ? std::optional(parse<T>(option, *word, least)) : std::nullopt;
  }

  /// A number that KiB, MiB or GiB may follow.
  [[nodiscard]] std::optional<std::int64_t> bytes(const std::string& option) const {
    const std::string word = text(option).value_or("");
    std::int64_t unit = 1024;
    for (const std::string_view suffix : {"KiB", "MiB", "GiB"}) {
      if (word.ends_with(suffix)) return unit * parse<int>(option, word.substr(0, word.size() - suffix.size()), 0);
      unit *= 1024;
    }
    return number<std::int64_t>(option, 0);
  }

 private:
  template <class T>
    requires std::is_arithmetic_v<T>
  [[nodiscard]] static T parse(const std::string& option, const std::string& word, int least) {
    T value{};
    const char* end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data(), end, value);
    if (error == std::errc::result_out_of_range) detail::fail(option, " is out of range: ", word);
    if (error != std::errc{} || stop != end || !(value >= static_cast<T>(least))) {
      detail::fail(option, " takes a ", std::is_integral_v<T> ? "whole " : "", "number from ", least, " up, not '",
                   word, "'");
    }
    return value;
  }

  std::string_view usage_;
  std::map<std::string, std::vector<std::string>> values_;
  std::optional<std::string> operand_;
  bool help_ = false;
};

}  // namespace tsched::bench

#pragma once

#include <algorithm>
#include <charconv>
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

/// One operand, and options written `--name value` or `--name=value`.
class CommandLine {
 public:
  CommandLine(int argc, char** argv, std::string_view usage, std::initializer_list<std::string_view> options)
      : usage_(usage) {
    for (int i = 1; i < argc; ++i) {
      const std::string word = argv[i];
      const std::string name = word.substr(0, word.find('='));
      if (word == "--help" || word == "-h") {
        help_ = true;
      } else if (std::find(options.begin(), options.end(), name) != options.end()) {
        values_[name] = name != word ? word.substr(name.size() + 1) : ++i < argc ? argv[i] : "";
      } else if (word.starts_with('-') || operand_) {
        detail::fail("unexpected argument '", word, "'\n", usage_);
      } else {
        operand_ = word;
      }
    }
  }

  [[nodiscard]] bool wants_help() const { return help_; }

  [[nodiscard]] std::string operand(std::string_view what) const {
    if (!operand_) detail::fail("no ", what, " given\n", usage_);
    return *operand_;
  }

  [[nodiscard]] std::optional<std::string> text(const std::string& option) const {
    const auto found = values_.find(option);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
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
    if (!word) return std::nullopt;
    T value{};
    const char* end = word->data() + word->size();
    const auto [stop, error] = std::from_chars(word->data(), end, value);
    if (error == std::errc::result_out_of_range) detail::fail(option, " is out of range: ", *word);
    if (error != std::errc{} || stop != end || !(value >= static_cast<T>(least))) {
      detail::fail(option, " takes a ", std::is_integral_v<T> ? "whole " : "", "number from ", least, " up, not '",
                   *word, "'");
    }
    return value;
  }

 private:
  std::string_view usage_;
  std::map<std::string, std::string> values_;
  std::optional<std::string> operand_;
  bool help_ = false;
};

}  // namespace tsched::bench

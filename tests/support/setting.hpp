#pragma once

// The environment, as tests read and change it.

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

namespace testing {

[[nodiscard]] inline std::uint64_t number_in(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : otherwise;
}

/// TSCHED_TEST_FULL=1 gives the long tests their full sizes. They then need the GPU to themselves.
[[nodiscard]] inline bool is_full_run() { return number_in("TSCHED_TEST_FULL", 0) != 0; }

/// Sets a variable while it lives.
class Setting {
 public:
  Setting(const char* variable, const std::string& value) : variable_(variable) {
    if (const char* text = std::getenv(variable)) before_ = text;
    ::setenv(variable, value.c_str(), 1);
  }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { before_ ? ::setenv(variable_, before_->c_str(), 1) : ::unsetenv(variable_); }

 private:
  const char* variable_;
  std::optional<std::string> before_;
};

}  // namespace testing

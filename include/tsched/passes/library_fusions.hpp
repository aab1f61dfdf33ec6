#pragma once

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <string_view>

#include "tsched/core/error.hpp"

namespace tsched {

/// The ways in which a backend may hand several ops to one kernel of a library. All are allowed until removed.
class LibraryFusions {
 public:
  static constexpr std::array<std::string_view, 7> names{
      "fused attention",        "norm kernel",           "bias epilogue", "residual epilogue", "gelu epilogue",
      "gelu gradient epilogue", "bias gradient epilogue"};

  [[nodiscard]] static bool knows(std::string_view name) { return std::ranges::find(names, name) != names.end(); }
  [[nodiscard]] bool allows(const std::string& name) const { return !removed_.contains(name); }

  LibraryFusions& remove(const std::string& name) {
    if (!knows(name)) detail::fail("there is no library fusion '", name, "'; they are: ", detail::join(names));
    removed_.insert(name);
    return *this;
  }

 private:
  std::set<std::string> removed_;
};

}  // namespace tsched

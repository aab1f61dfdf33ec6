#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "tsched/core/error.hpp"

namespace tsched {

/// The ways in which a backend may hand several ops to one kernel of a library. All are allowed until removed.
class LibraryFusions {
 public:
  [[nodiscard]] static std::vector<std::string> names() {
    return {"fused attention",        "norm kernel",           "bias epilogue", "residual epilogue", "gelu epilogue",
            "gelu gradient epilogue", "bias gradient epilogue"};
  }

  [[nodiscard]] bool allows(const std::string& name) const { return !removed_.contains(name); }

  LibraryFusions& remove(const std::string& name) {
    if (std::ranges::count(names(), name) == 0)
      detail::fail("there is no library fusion '", name, "'; they are: ", detail::join(names()));
    removed_.insert(name);
    return *this;
  }

 private:
  std::set<std::string> removed_;
};

}  // namespace tsched

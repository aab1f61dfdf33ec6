#pragma once

#include <algorithm>

#include "tsched/extend/library_fusions.hpp"

namespace tsched {

TSCHED_API std::vector<std::string> LibraryFusions::names() {
  return {"fused attention",        "generated attention",    "norm kernel",
          "bias epilogue",          "residual epilogue",      "gelu epilogue",
          "gelu gradient epilogue", "bias gradient epilogue", "row product",
          "generated product",      "separate product"};
}

TSCHED_API bool LibraryFusions::allows(const std::string& name) const {
  return std::ranges::count(removed_, name) == 0;
}

TSCHED_API LibraryFusions& LibraryFusions::remove(const std::string& name) {
  if (std::ranges::count(names(), name) == 0)
    detail::fail("there is no library fusion '", name, "'; they are: ", detail::join(names()));
  removed_.push_back(name);
  return *this;
}

}  // namespace tsched

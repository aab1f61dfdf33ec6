#pragma once

#include <string>
#include <vector>

#include "tsched/core/error.hpp"
#include "tsched/core/linkage.hpp"

namespace tsched {

/// The ways in which a backend may hand several ops to one kernel of a library. All are allowed until removed.
class LibraryFusions {
 public:
  [[nodiscard]] TSCHED_API static std::vector<std::string> names();

  [[nodiscard]] TSCHED_API bool allows(const std::string& name) const;

  TSCHED_API LibraryFusions& remove(const std::string& name);

 private:
  std::vector<std::string> removed_;
};

}  // namespace tsched

#pragma once

#include <cstdint>
#include <string>

#include "tsched/core/error.hpp"

namespace tsched {

/// No plan was found that fits the memory budget.
class BudgetError : public Error {
 public:
  BudgetError(const std::string& message, std::int64_t least) : Error(message), least_(least) {}

  /// The fewest bytes that any plan found needs. Given as the budget, it succeeds.
  [[nodiscard]] std::int64_t least() const { return least_; }

 private:
  std::int64_t least_;
};

}  // namespace tsched

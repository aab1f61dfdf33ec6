#pragma once

#include <functional>
#include <string_view>

#include "tsched/graph/value.hpp"

namespace tsched::detail {

/// `bind_sizes` calls `check` with its inputs, whose extents are then constants. Nothing may read its result.
struct SizeCheck {
  static constexpr std::string_view name = "size check";
  std::function<void(const Values&)> check;
};

}  // namespace tsched::detail

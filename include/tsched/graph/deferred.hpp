#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tsched/graph/value.hpp"

namespace tsched::detail {

/// Stands for ops that can be chosen only once the sizes are known. `bind_sizes` replaces it by what `expand` adds.
struct Deferred {
  static constexpr std::string_view name = "deferred op";
  std::function<Values(Graph&, const Values& inputs, const std::vector<Size>&)> expand;
};

}  // namespace tsched::detail

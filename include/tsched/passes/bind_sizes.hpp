#pragma once

#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Gives every named extent its size. Afterwards every shape and loop length, in bodies too, is a positive constant.
[[nodiscard]] TSCHED_API Graph bind_sizes(const Graph& graph, const std::vector<Size>& sizes);

}  // namespace tsched::detail

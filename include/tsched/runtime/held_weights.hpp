#pragma once

#include <optional>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/api.hpp"
#include "tsched/runtime/options.hpp"

namespace tsched::detail {

/// A copy of the graph that reads each parameter as its state holds it: in `frozen_dtype`, or from its average.
/// Nothing if the graph does so already.
[[nodiscard]] TSCHED_API std::optional<Graph> with_held_weights(const Graph& graph, const Options& options);

}  // namespace tsched::detail

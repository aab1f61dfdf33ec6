#pragma once

// What makes the ranks' steps one step on their whole batch.

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail::dist {

/// A rank with more labelled rows counts for more in the gradients, and in `mean_over_ranks` of its loss.
[[nodiscard]] TSCHED_API Graph weigh_ranks(const Graph& source, int ranks);

/// Refuses an update of a parameter or of an optimizer's state that could differ between the ranks.
TSCHED_API void refuse_drift(const Graph& source);

}  // namespace tsched::detail::dist

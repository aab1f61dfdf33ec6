#pragma once

// Rewrites run before autodiff, so each is written once and its gradient follows.

#include "tsched/core/linkage.hpp"
#include "tsched/extend/rules.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Applies the rules until none matches, and counts their uses in `matches`. It also decomposes ops that have no
/// gradient of their own, so that autodiff can go through their parts. The rules on the whole graph make ops share
/// kernels, which may hold more memory at once, and so apply only if it `fuses`.
[[nodiscard]] TSCHED_API Graph rewrite(Graph graph, const Rules& rules, Matches& matches, bool fuses = true);

}  // namespace tsched::detail

#pragma once

#include <functional>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/control.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

using NestedGradient = std::function<Values(const Control&, const Backward&)>;

/// Reverse-mode autodiff: fills in the gradient placeholders, which gives one joint graph of forward, backward and
/// update. Afterwards no placeholder is left, and each node has its phase. `nested` differentiates loops and branches.
[[nodiscard]] TSCHED_API Graph differentiate(const Graph& graph, const NestedGradient& nested = {});

}  // namespace tsched::detail

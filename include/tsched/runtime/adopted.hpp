#pragma once

// What a program does about state that lies in the caller's memory.

#include <optional>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/api.hpp"
#include "tsched/plan/plan.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

/// A copy of the graph that reads and assigns each adopted tensor in the order of its strides. Nothing if the graph
/// does so already.
[[nodiscard]] TSCHED_API std::optional<Graph> with_adopted_layouts(const Graph& graph, const StateStore& store);

/// Throws if two adopted tensors of the plan share bytes, and a program assigns to either.
TSCHED_API void check_adopted_apart(const Plan& plan, const StateStore& store);

}  // namespace tsched::detail

#pragma once

#include "tsched/core/linkage.hpp"
#include "tsched/fusion/fuse.hpp"
#include "tsched/plan/plan.hpp"

namespace tsched::detail {

struct LoweringOptions {
  /// Adds spare tasks, which compute one result of a kernel again if a memory budget rematerializes it.
  bool spares = false;
  /// Puts all of backward after all of forward.
  bool split = false;
  /// Updates state only after every op that runs on the host alone, so that one that throws leaves it as it was.
  bool waits_for_host_ops = false;
};

/// Turns a fused graph into buffers, tasks and kernels: a Plan that lacks only its costs and its schedule.
[[nodiscard]] TSCHED_API Plan lower(const Graph& graph, const Fusion& fusion, LoweringOptions options);

}  // namespace tsched::detail

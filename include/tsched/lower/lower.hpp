#pragma once

#include <functional>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/fusion/fuse.hpp"
#include "tsched/plan/plan.hpp"

namespace tsched::detail {

/// What lowering asks a backend about kernels that hold a product and a region. See `Backend`.
struct ProductFusion {
  std::function<bool(const Kernel&)> may_fuse{};
  std::function<std::vector<bool>(const std::vector<Alternatives>&, const std::vector<Kernel>&)> pays{};
};

struct LoweringOptions {
  /// Adds spare tasks, which compute one result of a kernel again if a memory budget rematerializes it.
  bool spares = false;
  /// Puts all of backward after all of forward.
  bool split = false;
  /// Updates state only after every op that runs on the host alone, so that one that throws leaves it as it was.
  bool waits_for_host_ops = false;
  ProductFusion products{};
};

/// Turns a fused graph into buffers, tasks and kernels: a Plan that lacks only its costs and its schedule.
[[nodiscard]] TSCHED_API Plan lower(const Graph& graph, const Fusion& fusion, const LoweringOptions& options);

}  // namespace tsched::detail

#pragma once

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

struct GuardOptions {
  /// Forward runs in a call of its own, so its assignments cannot wait for backward's flags.
  bool split = false;
  /// A flag that one rank raises holds for all. Only for a graph that is not sharded yet.
  bool among_ranks = false;
};

/// Makes assignments depend on the run's flags. Afterwards a run that raises a fault changes no state, and one whose
/// gradients overflow changes no variable of the model. A second call guards only against flags added since the first.
[[nodiscard]] TSCHED_API Graph guard_updates(Graph graph, GuardOptions options);

}  // namespace tsched::detail

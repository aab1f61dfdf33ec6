#pragma once

#include <functional>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/control.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// The passes that the graph around a body goes through, to run on the body too.
struct BodyPasses {
  /// From gradient placeholders to a decomposed joint graph.
  std::function<Graph(Graph)> joint;
  /// From a joint graph to a partitioned one.
  std::function<Graph(const Graph&)> partitioned;
};

/// The gradients of a loop's or a branch's inputs, as another loop or branch. A loop's own node gains results: the
/// stacks of what each step saves.
[[nodiscard]] TSCHED_API Values control_gradient(const Control& op, const Backward& backward, const BodyPasses& passes);

}  // namespace tsched::detail

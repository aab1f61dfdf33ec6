#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <vector>

#include "tsched/algo/plan/step_order.hpp"
#include "tsched/algo/task_graph.hpp"

namespace tsched::algo {

/// Builds a graph node by node, as a CUDA graph is built. `Node` is a handle.
template <class B>
concept GraphBuilder = std::copyable<typename B::Node> &&
                       requires(B& builder, std::size_t step, std::span<const typename B::Node> predecessors) {
                         { builder.add(step, predecessors) } -> std::convertible_to<typename B::Node>;
                       };

/// Adds the steps in launch order, and returns their nodes. A step's predecessors are the step before it on its
/// stream, unless a wait implies that one, and then its waits.
template <GraphBuilder B>
std::vector<typename B::Node> instantiate(const Schedule& schedule, B& builder) {
  using Node = typename B::Node;
  const detail::planning::StepOrder order(schedule);
  std::vector<Node> nodes;
  std::vector<Node> predecessors;
  for (const Step& step : schedule.steps) {
    const std::size_t previous = order.previous(nodes.size());
    predecessors.clear();
    if (previous != detail::planning::none && !order.precedes_any(previous, step.waits)) {
      predecessors.push_back(nodes[previous]);
    }
    for (const std::size_t wait : step.waits) predecessors.push_back(nodes[wait]);
    nodes.push_back(builder.add(nodes.size(), std::span<const Node>(predecessors)));
  }
  return nodes;
}

}  // namespace tsched::algo

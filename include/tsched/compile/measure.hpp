#pragma once

#include <vector>

#include "tsched/compile/autotune.hpp"
#include "tsched/compile/nested_plans.hpp"
#include "tsched/compile/stage.hpp"
#include "tsched/passes/effects.hpp"

namespace tsched::detail {

/// Gives each node its time, for a pass that `measures`. A copy of the graph goes through the rest of the built-in
/// stages, and each kernel's time is shared among the nodes that it came from. The graph's effects are not chained.
[[nodiscard]] inline Graph measure(Graph graph, Form form, Compilation c) {
  Report discarded;
  c.report = &discarded;
  c.is_whole_step = false;
  std::vector<Node>& nodes = data_of(graph).nodes;
  for (int i = 0; Node & node : nodes) node.origin.account = i++;
  Graph copy = functionalize(graph);
  if (form == Form::partitioned) copy = chain_effects(std::move(copy));
  Plan trial = lower_with_bodies(run_stages(std::move(copy), c, form, Form::placed), {}, c);
  autotune_kernels(trial, c);
  for (Node& node : nodes) node.origin.microseconds = 0;
  for (std::size_t i = 0; i < trial.kernels.size(); ++i) {
    const std::vector<int>& accounts = trial.kernels[i].accounts;
    for (const int account : accounts) {
      nodes[account].origin.microseconds +=
          static_cast<float>(trial.tasks.tasks[i].cost / static_cast<double>(accounts.size()));
    }
  }
  return graph;
}

}  // namespace tsched::detail

#pragma once

// Runs `Options::passes`, which end with those of sharding and offloading.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tsched/autodiff/halves.hpp"
#include "tsched/compile/autotune.hpp"
#include "tsched/compile/measure.hpp"
#include "tsched/compile/stage.hpp"
#include "tsched/io/environment.hpp"
#include "tsched/passes/effects.hpp"
#include "tsched/passes/materialize.hpp"
#include "tsched/passes/simplify.hpp"

namespace tsched::detail {

/// Runs one pass, and decomposes what it added unless autodiff is still to come.
[[nodiscard]] inline Graph run_user_pass(const Pass& pass, const Graph& graph, const Compilation& c) {
  Graph result = run_pass(pass, graph);
  log_line("passes", "the pass '", pass.name, "' turns ", data_of(graph).nodes.size(), " nodes into ",
           data_of(result).nodes.size());
  c.report->passes.push_back(pass.name);
  if (pass.on != Pass::On::source) result = autotune_ops(decompose(std::move(result), c), c);
  return remove_dead_nodes(std::move(result));
}

/// The passes on the source, or those on the joint graph.
[[nodiscard]] inline Graph run_user_passes(Graph graph, Pass::On on, const Compilation& c) {
  for (const Pass& pass : c.options->passes) {
    if (pass.on != on) continue;
    if (on == Pass::On::joint) graph = merge_equal_nodes(std::move(graph));
    if (pass.measures) graph = measure(std::move(graph), on == Pass::On::joint ? Form::joint : Form::source, c);
    graph = run_user_pass(pass, graph, c);
  }
  return graph;
}

/// A pass on one half may change the boundary for one on the other to match, so it is checked when all have run.
[[nodiscard]] inline Graph run_user_passes_on_halves(Graph graph, const Compilation& c) {
  const std::vector<Pass>& passes = c.options->passes;
  const auto is_on_half = [](const Pass& pass) { return pass.on >= Pass::On::forward; };
  if (!c.mode.split && std::ranges::none_of(passes, is_on_half)) return graph;
  graph = unchain_effects(graph);
  if (std::ranges::any_of(passes, [&](const Pass& pass) { return is_on_half(pass) && pass.measures; }))
    graph = measure(std::move(graph), Form::partitioned, c);
  Halves halves = split_halves(graph);
  std::vector<std::string> suspects;
  for (const Pass::On on : {Pass::On::forward, Pass::On::backward}) {
    Graph& half = on == Pass::On::forward ? halves.forward : halves.backward;
    for (const Pass& pass : passes) {
      if (pass.on != on) continue;
      half = run_user_pass(pass, half, c);
      suspects.push_back(cat("'", pass.name, "'"));
    }
  }
  if (const std::vector<std::string> faults = boundary_faults(halves); !faults.empty())
    fail("after the passes ", join(suspects), ", forward and backward disagree: ", join(faults, "; "));
  return chain_effects(place_operands(join_halves(halves)));
}

}  // namespace tsched::detail

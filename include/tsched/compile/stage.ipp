#pragma once

#include <span>
#include <utility>
#include <vector>

#include "tsched/compile/pipeline.hpp"
#include "tsched/compile/stage.hpp"

namespace tsched::detail {

/// Checks all that the stages so far promise, and blames the last.
inline void check_invariants(const Graph& graph, std::span<const PipelineStage> so_far) {
  try {
    invariant::well_formed(data_of(graph));
    for (const PipelineStage& stage : so_far) {
      if (stage.leaves != nullptr) stage.leaves(data_of(graph));
    }
  } catch (const Error& error) {
    fail("after the stage ", so_far.back().name, ", ", error.what());
  }
}

TSCHED_API Graph run_stages(Graph graph, const Compilation& compilation, Form from, Form to) {
  const std::vector<PipelineStage> stages = pipeline(compilation);
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const PipelineStage& stage = stages[i];
    if (stage.takes < from || stage.takes >= to || (stage.scope == Scope::step && !compilation.is_whole_step)) continue;
    graph = stage.run(std::move(graph));
    if (compilation.mode.checks_invariants) check_invariants(graph, std::span(stages).first(i + 1));
  }
  return graph;
}

}  // namespace tsched::detail

#pragma once

#include <functional>
#include <vector>

#include "tsched/passes/save_or_recompute.hpp"

namespace tsched {

/// Given the joint graph, names the forward values that backward may read from memory. It computes the others again,
/// unless they are inputs or state. Tags and checkpoint regions prevail.
using Partitioner = std::function<Values(const Graph& joint)>;

/// Saves whatever moves the fewest bytes.
[[nodiscard]] inline Values min_cut(const Graph& joint) {
  const detail::GraphData& data = detail::data_of(joint);
  const detail::SavingProblem problem(data);
  const algo::Cut cut =
      algo::min_cut(problem, [&](std::size_t id) { return problem.describe(static_cast<detail::ValueId>(id)); });
  Values kept;
  for (detail::ValueId id = 0; id < data.entries.size(); ++id) {
    if (!cut.after[id] && !problem.never_saved(id)) kept.push_back(data.value(id));
  }
  return kept;
}

/// Saves every forward value that backward reads.
[[nodiscard]] inline Values save_all(const Graph& joint) {
  const detail::GraphData& data = detail::data_of(joint);
  Values kept;
  for (const detail::Node& node : data.nodes) {
    if (node.origin.phase != detail::Phase::forward) continue;
    for (const detail::ValueId id : node.results) kept.push_back(data.value(id));
  }
  return kept;
}

}  // namespace tsched

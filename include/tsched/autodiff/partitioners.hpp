#pragma once

#include <functional>
#include <vector>

#include "tsched/autodiff/save_or_recompute.hpp"
#include "tsched/extend/partitioner.hpp"

namespace tsched {

// NOLINTNEXTLINE(misc-definitions-in-headers): see linkage.hpp
TSCHED_API Values min_cut(const Graph& joint) {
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

// NOLINTNEXTLINE(misc-definitions-in-headers): see linkage.hpp
TSCHED_API Values save_all(const Graph& joint) {
  const detail::GraphData& data = detail::data_of(joint);
  Values kept;
  for (const detail::Node& node : data.nodes) {
    if (node.origin.phase != detail::Phase::forward) continue;
    for (const detail::ValueId id : node.results) kept.push_back(data.value(id));
  }
  return kept;
}

}  // namespace tsched

#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tsched/dist/own_draws.hpp"
#include "tsched/dist/whole_batch.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/batch_means.hpp"

namespace tsched::detail::dist {

/// Whether the node's result is a mean over the ranks, as a parameter's gradient is.
[[nodiscard]] inline bool is_averaged(const GraphData& data, const Node& node) {
  if (node.op.as<Gradient>() == nullptr) return node.op.as<MeanOverRanks>() != nullptr;
  const auto* by = data.producer(node.inputs[1]).op.as<ReadState>();
  return by != nullptr && by->role == Role::parameter;
}

TSCHED_API Graph weigh_ranks(const Graph& source, int ranks) {
  const GraphData& data = data_of(source);
  Rebuild rebuild(source);
  std::map<ValueId, Value> weighed;
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    Values inputs = rebuild.inputs(i);
    if (is_averaged(data, node) && inputs[0].rank() == 0) {
      Value& loss = weighed[node.inputs[0]];
      inputs[0] = loss = loss ? loss : BatchMeans(inputs[0]).loss_among_ranks();
    }
    rebuild.map(i, rebuild.copy(i, inputs, node.origin));
    if (node.op.as<RankCount>() != nullptr) rebuild.to().nodes.back().op = Fill{static_cast<double>(ranks)};
  }
  return std::move(rebuild).finish();
}

TSCHED_API void refuse_drift(const Graph& source) {
  const GraphData& data = data_of(source);
  const WeightDraws shared(source, {});
  // For each value and each variable, the node that makes it differ, if one does.
  std::vector<const Node*> causes(data.entries.size());
  std::map<std::string, const Node*> of_variables;
  const auto cause_of = [&](const Node& node) -> const Node* {
    if (node.op.as<ReadInput>() != nullptr) return &node;
    if (node.op.as<Uniform>() != nullptr && !shared.has(data.value(node.results[0]))) return &node;
    if (const auto* read = node.op.as<ReadState>()) return of_variables[read->key];
    if (is_averaged(data, node) || (node.op.as<Gradient>() != nullptr && node.inputs[0] == node.inputs[1]))
      return nullptr;
    const auto own = std::ranges::find_if(node.inputs, [&](ValueId input) { return causes[input] != nullptr; });
    return own == node.inputs.end() ? nullptr : causes[*own];
  };
  for (bool spreads = true; std::exchange(spreads, false);) {
    std::set<std::string> common;
    for (const Node& node : data.nodes) {
      const Node* cause = cause_of(node);
      for (const ValueId result : node.results) causes[result] = cause;
      const auto* read = node.op.as<ReadState>();
      if (read != nullptr && (read->role == Role::parameter || read->role == Role::progress)) common.insert(read->key);
      const auto* write = node.op.as<WriteState>();
      if (write == nullptr || cause == nullptr) continue;
      if (common.contains(write->key)) {
        const auto* input = cause->op.as<ReadInput>();
        fail("the update of '", write->key, "' at ", node.origin.site, " depends on ",
             input != nullptr ? title_of(*input) : "the random numbers", " at ", cause->origin.site,
             ", which each rank has for itself, so the ranks would drift apart; use mean_over_ranks of that value");
      }
      spreads |= std::exchange(of_variables[write->key], cause) == nullptr;
    }
  }
}

}  // namespace tsched::detail::dist

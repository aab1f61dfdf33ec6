#pragma once

#include <algorithm>
#include <map>
#include <utility>

#include "tsched/autodiff/partition.hpp"
#include "tsched/autodiff/saving_problem.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/arithmetic.hpp"
#include "tsched/passes/simplify.hpp"

namespace tsched::detail {

/// Rebuilds a joint graph so that backward reads only saved values, and its own copies of everything else.
class Partitioning {
 public:
  Partitioning(const Graph& graph, const Values& kept)
      : data_(&data_of(graph)), problem_(*data_), rebuild_(graph), kept_(data_->entries.size()) {
    for (const Value& x : kept) {
      if (!x || &x.graph() != &graph) fail("the partitioner names a value that is not in the graph it was given");
      kept_[data_->base_of(x.id())] = true;
    }
  }

  [[nodiscard]] Graph run() && {
    for (const std::size_t node : forward_order()) add_forward(node);
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) {
      if (!problem_.is_seeded(i)) continue;
      Origin origin = data_->nodes[i].origin;
      origin.phase = std::max(origin.phase, Phase::backward);
      for (const ValueId input : data_->nodes[i].inputs) recompute(input, origin);
      rebuild_.map(i, rebuild_.copy(i, backward_inputs(i, origin.region), origin));
    }
    return remove_dead_nodes(std::move(rebuild_).finish());
  }

 private:
  /// A node, and the checkpoint region whose backward recomputes it. An inner region does not reuse an outer one's
  /// copy, which is why nested checkpoints save memory.
  using Copy = std::pair<std::size_t, int>;

  /// Backward work that needs no gradient, such as a mask, may be saved. It then runs as soon as its inputs exist.
  [[nodiscard]] std::vector<std::size_t> forward_order() const {
    std::vector<std::size_t> rank(data_->nodes.size());
    std::vector<Copy> ranked;
    for (std::size_t i = 0; i < rank.size(); ++i) {
      if (problem_.is_seeded(i)) continue;
      const Node& node = data_->nodes[i];
      rank[i] = node.origin.phase == Phase::forward ? i : 0;
      for (const ValueId input : node.inputs) rank[i] = std::max(rank[i], rank[data_->entries[input].node]);
      ranked.emplace_back(rank[i], static_cast<int>(i));
    }
    std::ranges::sort(ranked);
    std::vector<std::size_t> order;
    for (const Copy& entry : ranked) order.push_back(entry.second);
    return order;
  }

  void add_forward(std::size_t index) {
    const Node& node = data_->nodes[index];
    Origin origin = node.origin;
    origin.phase = Phase::forward;
    rebuild_.map(index, rebuild_.copy(index, rebuild_.inputs(index), origin));
    for (const ValueId result : node.results) {
      if (is_recomputed(result) || !packs_into_bits(*data_, result)) continue;
      const Inheriting inheriting(rebuild_.to(), origin);
      bits_[result] = cast(rebuild_[result], DType::bit);
    }
  }

  [[nodiscard]] bool is_recomputed(ValueId id) const {
    const Node& node = data_->producer(id);
    if (problem_.is_seeded(data_->entries[id].node) || node.is_source()) return false;
    return problem_.never_saved(id) || !(kept_[id] || saves(node.origin.policy));
  }

  /// Which copy a reader in `region` uses. A view has one for each region, which it passes on to the value under it.
  [[nodiscard]] Copy copy_for(ValueId id, int region) const {
    const Node& node = data_->producer(id);
    return {data_->entries[id].node, node.op.is_view() ? region : problem_.common_region(node.origin.region, region)};
  }

  /// Adds copies of a value and of its unsaved ancestors, just before their first reader.
  void recompute(ValueId id, const Origin& reader) {
    std::vector<Copy> pending;
    const auto need = [&](ValueId value, int region) {
      if (is_recomputed(value) && !copies_.contains(copy_for(value, region)))
        pending.push_back(copy_for(value, region));
    };
    need(id, reader.region);
    while (!pending.empty()) {
      const Copy copy = pending.back();
      const std::size_t waiting = pending.size();
      for (const ValueId input : data_->nodes[copy.first].inputs) need(input, copy.second);
      if (pending.size() > waiting) continue;
      pending.pop_back();
      if (copies_.contains(copy)) continue;
      Origin origin = data_->nodes[copy.first].origin;
      origin.unsaved = origin.phase == Phase::forward && reader.phase == Phase::backward;
      origin.phase = reader.phase;
      copies_[copy] = rebuild_.copy(copy.first, backward_inputs(copy.first, copy.second), origin);
    }
  }

  Values backward_inputs(std::size_t node, int region) {
    Values inputs;
    for (const ValueId input : data_->nodes[node].inputs) {
      if (is_recomputed(input)) {
        inputs.push_back(copies_.at(copy_for(input, region))[input - data_->producer(input).results[0]]);
      } else if (bits_.contains(input)) {
        Origin origin = data_->nodes[node].origin;
        origin.phase = std::max(origin.phase, Phase::backward);
        const Inheriting inheriting(rebuild_.to(), origin);
        inputs.push_back(cast(bits_[input], DType::boolean));
      } else {
        inputs.push_back(rebuild_[input]);
      }
    }
    return inputs;
  }

  const GraphData* data_;
  SavingProblem problem_;
  Rebuild rebuild_;
  std::vector<bool> kept_;
  std::map<Copy, Values> copies_;
  std::map<ValueId, Value> bits_;
};

TSCHED_API Graph partition(const Graph& graph, const Partitioner& choose) {
  return Partitioning(graph, choose ? choose(graph) : tsched::min_cut(graph)).run();
}

TSCHED_API std::vector<ValueId> saved_values(const GraphData& data) {
  std::vector<bool> crosses(data.entries.size());
  for (const Node& node : data.nodes) {
    for (const ValueId input : node.inputs) {
      const Node& producer = data.producer(input);
      const bool is_token = producer.op.has_side_effect() && input == producer.results.back();
      if (!is_token && node.origin.phase != Phase::forward && producer.origin.phase == Phase::forward &&
          producer.op.as<ReadState>() == nullptr) {
        crosses[input] = true;
      }
    }
  }
  std::vector<ValueId> saved;
  for (ValueId id = 0; id < crosses.size(); ++id) {
    if (crosses[id]) saved.push_back(id);
  }
  return saved;
}

TSCHED_API std::vector<const char*> reasons_to_save(const GraphData& data) {
  const SavingProblem problem(data);
  std::vector<const char*> reasons;
  for (ValueId id = 0; id < problem.size(); ++id) reasons.push_back(problem.why_saved(id));
  return reasons;
}

}  // namespace tsched::detail

namespace tsched {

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

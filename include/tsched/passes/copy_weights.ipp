#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/arithmetic.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/passes/copy_weights.hpp"
#include "tsched/passes/simplify.hpp"
#include "tsched/passes/stored_values.hpp"

namespace tsched::detail {

class WeightCopier {
 public:
  WeightCopier(const Graph& graph, const std::function<bool(const std::string&)>& may_copy)
      : graph_(&graph), data_(&data_of(graph)) {
    for (const Node& node : data_->nodes) {
      const auto* write = node.op.as<WriteState>();
      if (write != nullptr && may_copy(write->key)) assignments_[write->key] = &node;
    }
    const std::vector<Stored> stored = stored_values(*data_);
    std::set<ValueId> taken;
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) {
      const Node& node = data_->nodes[i];
      if (!node.op.has_formula() || stored[node.results[0]] != Stored::operand) continue;
      const ValueIds& parts = parts_of(node);
      const auto is_free = [&](ValueId part) { return is_narrowed_weight(part) && !taken.contains(source_of(part)); };
      if (!is_for_keeping(node) || parts.size() > most_parts || !std::ranges::all_of(parts, is_free)) continue;
      for (const ValueId part : parts) taken.insert(source_of(part));
      copied_.insert(i);
    }
  }

  [[nodiscard]] bool empty() const { return copied_.empty(); }

  [[nodiscard]] Graph step() const {
    Rebuild rebuild(*graph_);
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) {
      const Node& node = data_->nodes[i];
      if (!copied_.contains(i)) {
        rebuild.keep(i);
        continue;
      }
      ReadState read{key_for(node), Role::copy};
      read.copy_of = parameter_of(parts_of(node)[0]);
      const Inheriting inheriting(rebuild.to(), node.origin);
      rebuild.map(i, {rebuild.to().declare(read, data_->type(node.results[0]), node.origin.site)});
    }
    for (const std::size_t i : copied_) {
      const Node& node = data_->nodes[i];
      const Origin& update = assignments_.at(parameter_of(parts_of(node).back()))->origin;
      const Inheriting inheriting(rebuild.to(), update);
      const auto next = [&](ValueId part) { return rebuild[assignments_.at(parameter_of(part))->inputs[0]]; };
      rebuild.to().define(WriteState{key_for(node)}, made_from(node, next), update.site);
    }
    return remove_dead_nodes(std::move(rebuild).finish());
  }

  [[nodiscard]] Graph refresh() const {
    Rebuild rebuild(*graph_);
    const auto now = [&](ValueId part) {
      const std::size_t read = data_->entries[source_of(part)].node;
      return rebuild.copy(read, {}, data_->nodes[read].origin)[0];
    };
    for (const std::size_t i : copied_) {
      const Node& node = data_->nodes[i];
      const Inheriting inheriting(rebuild.to(), node.origin);
      rebuild.to().define(WriteOutput{key_for(node)}, made_from(node, now), node.origin.site);
    }
    return std::move(rebuild).finish();
  }

 private:
  /// So few that one kernel makes the copy, with no memory of its own.
  static constexpr std::size_t most_parts = 8;

  [[nodiscard]] static const ValueIds& parts_of(const Node& node) {
    const auto* padded = node.op.as<Pad>();
    return node.op.as<Concat>() != nullptr || (padded != nullptr && padded->before == 0) ? node.inputs : node.results;
  }

  /// What a checkpoint or a tag has made short-lived stays so.
  [[nodiscard]] static bool is_for_keeping(const Node& node) {
    return node.origin.phase == Phase::forward && node.origin.region == 0 && !recomputes(node.origin.policy);
  }

  [[nodiscard]] ValueId source_of(ValueId cast) const { return data_->producer(cast).inputs[0]; }

  [[nodiscard]] const std::string& parameter_of(ValueId cast) const {
    return data_->producer(source_of(cast)).op.as<ReadState>()->key;
  }

  [[nodiscard]] bool is_narrowed_weight(ValueId id) const {
    const Node& node = data_->producer(id);
    if (node.op.as<Cast>() == nullptr || !is_half(data_->type(id).dtype) || !is_for_keeping(node)) return false;
    const auto* read = data_->producer(node.inputs[0]).op.as<ReadState>();
    return read != nullptr && read->role == Role::parameter && assignments_.contains(read->key);
  }

  [[nodiscard]] std::string key_for(const Node& node) const {
    std::vector<std::string> names;
    for (const ValueId part : parts_of(node)) names.push_back(parameter_of(part));
    return cat("#", data_->type(node.results[0]).dtype, " copy of ", join(names));
  }

  template <std::invocable<ValueId> Weight>
  [[nodiscard]] Value made_from(const Node& node, const Weight& weight) const {
    Values parts;
    for (const ValueId part : parts_of(node)) parts.push_back(cast(weight(part), data_->type(part).dtype));
    // As a part of a concatenation, the weight is written by the kernel that updates it.
    if (const auto* padded = node.op.as<Pad>()) {
      TensorType rest = data_->type(node.results[0]);
      rest.shape[padded->axis] = rest.shape[padded->axis] - parts[0].shape()[padded->axis];
      return concat({parts[0], zeros(parts[0].graph(), rest)}, padded->axis);
    }
    const auto* joined = node.op.as<Concat>();
    return joined != nullptr ? concat(parts, joined->axis) : parts[0];
  }

  const Graph* graph_;
  const GraphData* data_;
  std::map<std::string, const Node*> assignments_;
  std::set<std::size_t> copied_;
};

TSCHED_API Graph copy_weights(Graph graph, const std::function<bool(const std::string&)>& may_copy,
                              std::optional<Graph>& refresh) {
  const WeightCopier copier(graph, may_copy);
  if (copier.empty()) return graph;
  refresh = copier.refresh();
  return copier.step();
}

}  // namespace tsched::detail

#pragma once

#include <algorithm>
#include <set>
#include <string_view>
#include <vector>

#include "tsched/fusion/build_region.hpp"
#include "tsched/plan/plan.hpp"

namespace tsched::detail {

/// Works out each kernel's Provenance.
class ProvenanceTracer {
 public:
  explicit ProvenanceTracer(const GraphData& data)
      : data_(&data), reads_(data.nodes.size()), updates_(data.nodes.size()) {
    for (std::size_t i = 0; i < data.nodes.size(); ++i) {
      const Node& node = data.nodes[i];
      const auto* state = node.op.as<ReadState>();
      if (state != nullptr && state->role == Role::parameter) parameters_.insert(reads_[i] = state->key);
      if (state != nullptr && state->role == Role::copy) parameters_.insert(reads_[i] = state->copy_of);
      const auto reads_alike = [&](ValueId input) { return reads_[node_of(input)] == reads_[node_of(node.inputs[0])]; };
      if (!node.inputs.empty() && std::ranges::all_of(node.inputs, reads_alike))
        reads_[i] = reads_[node_of(node.inputs[0])];
    }
    for (std::size_t i = data.nodes.size(); i-- > 0;) trace_update(i);
  }

  [[nodiscard]] Provenance of_library(std::size_t node) const { return of_nodes({node}); }

  /// The kernel computes the group's members, and every formula between them and the other anchors.
  [[nodiscard]] Provenance of_group(const Group& group, const Fusion& fusion, const StorageMap& storage) const {
    std::set<std::size_t> nodes;
    std::set<ValueId> passed;
    for (std::vector<ValueId> pending = group.members; !pending.empty();) {
      const std::size_t index = node_of(pending.back());
      pending.pop_back();
      const Node& node = data_->nodes[index];
      if (node.inputs.empty() || !nodes.insert(index).second) continue;
      for (const ValueId input : node.inputs) {
        if (data_->producer(input).op.is_fusible() && !fusion.anchors[input]) pending.push_back(input);
        const ValueId base = data_->base_of(input);
        const Node& maker = data_->producer(base);
        if (!node.op.is_view() && !storage[base] && !maker.inputs.empty() && !is_same_op(maker.origin, node.origin))
          passed.insert(base);
      }
    }
    // What runs at every point goes first, and statistics and their updates after it.
    std::vector<std::size_t> ordered(nodes.begin(), nodes.end());
    std::ranges::stable_partition(ordered, [&](std::size_t index) {
      const Node& node = data_->nodes[index];
      return data_->type(node.op.is_reduction() ? node.inputs[0] : node.results[0]).elements() >= product(group.domain);
    });
    Provenance found = of_nodes(ordered);
    for (const ValueId id : passed) found.fused_bytes += data_->type(id).bytes();
    return found;
  }

 private:
  [[nodiscard]] std::size_t node_of(ValueId id) const { return data_->entries[id].node; }

  /// Goes back from a parameter's new value to its gradient.
  void trace_update(std::size_t index) {
    const Node& node = data_->nodes[index];
    const auto* write = node.op.as<WriteState>();
    if (write != nullptr && parameters_.contains(write->key)) updates_[index] = write->key;
    if (node.origin.phase != Phase::update && node.inputs.size() > 1) return;
    for (const ValueId input : node.inputs) {
      const bool is_alike =
          node.results.empty() || data_->type(input).elements() == data_->type(node.results[0]).elements();
      if (is_alike && updates_[node_of(input)].empty()) updates_[node_of(input)] = updates_[index];
    }
  }

  [[nodiscard]] Provenance of_nodes(const std::vector<std::size_t>& nodes) const {
    Provenance found;
    for (const std::size_t index : nodes) {
      const Node& node = data_->nodes[index];
      if (!node.op.is_view()) found.add(node.origin);
      for (const ValueId input : node.inputs) {
        if (found.parameter.empty()) found.parameter = reads_[node_of(input)];
      }
    }
    for (const std::size_t index : nodes) {
      if (found.parameter.empty()) found.parameter = updates_[index];
    }
    return found;
  }

  const GraphData* data_;
  std::set<std::string_view> parameters_;
  /// For each node, the name of the parameter that it is made from alone, and of the one whose update it leads to.
  std::vector<std::string_view> reads_;
  std::vector<std::string_view> updates_;
};

}  // namespace tsched::detail

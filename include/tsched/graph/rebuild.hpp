#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// A graph's nodes as an `algo::Dag`.
struct NodeDag {
  Graph graph;

  [[nodiscard]] std::size_t size() const { return data_of(graph).nodes.size(); }
  [[nodiscard]] std::string name(std::size_t node) const { return to_string(data_of(graph).nodes[node].origin); }
  [[nodiscard]] std::vector<std::size_t> inputs(std::size_t node) const {
    std::vector<std::size_t> producers;
    for (const ValueId input : data_of(graph).nodes[node].inputs)
      producers.push_back(data_of(graph).entries[input].node);
    return producers;
  }
};

/// Adds an op from another graph. A rule may have declared the same state already, and it must stay one node.
inline Values add_again(GraphData& data, const Op& op, const Values& inputs, const std::vector<TensorType>& types,
                        Site site) {
  if (const auto* read = op.as<ReadInput>()) return {data.declare(title_of(*read), op, types[0], site)};
  if (const auto* read = op.as<ReadState>()) return {data.declare(title_of(*read), op, types[0], site)};
  if (const auto* write = op.as<WriteState>()) {
    data.define(title_of(*write), op, inputs[0], site);
    return {};
  }
  return data.add(op, inputs, types, site);
}

/// How every pass makes its result: it goes through a graph's nodes, and keeps, replaces or drops each.
class Rebuild {
 public:
  explicit Rebuild(const NodeDag& dag) : Rebuild(dag.graph) {}

  explicit Rebuild(const Graph& from) : Rebuild(from, Graph(from.mode())) {
    to().region_parents = from_->region_parents;
    to().random_ops = from_->random_ops;
  }

  /// Adds to a graph that has nodes already.
  Rebuild(const Graph& from, Graph into)
      : from_(&data_of(from)), graph_(std::move(into)), mapped_(from_->entries.size()) {
    // Most passes add few nodes, and moving a large graph as it grows takes as long as making it.
    to().nodes.reserve(to().nodes.size() + from_->nodes.size() * 5 / 4);
    to().entries.reserve(to().entries.size() + from_->entries.size() * 5 / 4);
  }

  [[nodiscard]] Graph& graph() { return graph_; }
  [[nodiscard]] GraphData& to() { return data_of(graph_); }

  /// What stands for an old value, or an empty one if nothing does yet.
  [[nodiscard]] Value operator[](ValueId old) const { return mapped_[old]; }

  [[nodiscard]] Values inputs(std::size_t node) const {
    Values values;
    values.reserve(from_->nodes[node].inputs.size());
    for (const ValueId input : from_->nodes[node].inputs) values.push_back(mapped_[input]);
    return values;
  }

  /// Adds the old node with other inputs or another origin. Nothing is mapped to it.
  Values copy(std::size_t node, const Values& inputs, const Origin& origin) {
    const Node& old = from_->nodes[node];
    return copy(node, inputs, origin, from_->types(old.results));
  }

  Values copy(std::size_t node, const Values& inputs, const Origin& origin, const std::vector<TensorType>& types) {
    const Inheriting inheriting(to(), origin);
    return add_again(to(), from_->nodes[node].op, inputs, types, origin.site);
  }

  /// Most of a pass's time goes here, so a node with no name to register is copied without any lists in between.
  void keep(std::size_t node) {
    const Node& old = from_->nodes[node];
    GraphData& data = to();
    const auto is_mapped = [&](ValueId input) { return mapped_[input] && &mapped_[input].graph() == &graph_; };
    if (old.is_source() || old.results.empty() || !data.overwritten.empty() ||
        !std::ranges::all_of(old.inputs, is_mapped))
      return map(node, copy(node, inputs(node), old.origin));
    Node& kept = data.nodes.emplace_back(old);
    for (ValueId& input : kept.inputs) input = mapped_[input].id();
    for (ValueId& result : kept.results) {
      const ValueId was = std::exchange(result, static_cast<ValueId>(data.entries.size()));
      data.entries.push_back({from_->type(was), data.nodes.size() - 1});
      mapped_[was] = data.value(result);
    }
  }

  void map(std::size_t node, const Values& results) {
    for (std::size_t i = 0; i < results.size(); ++i) mapped_[from_->nodes[node].results[i]] = results[i];
  }

  void map_value(ValueId old, Value result) { mapped_[old] = result; }

  [[nodiscard]] Graph finish() && { return std::move(graph_); }

 private:
  const GraphData* from_;
  Graph graph_;
  Values mapped_;
};

/// A copy with no overwritten tensors: the last value of an input or a variable is written to its memory.
[[nodiscard]] inline Graph functionalize(const Graph& graph) {
  const GraphData& data = data_of(graph);
  Rebuild rebuild(graph);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) rebuild.keep(i);
  for (const auto& [tensor, latest] : data.overwritten) {
    const Op& op = data.producer(tensor).op;
    const Site site = data.producer(latest).origin.site;
    if (const auto* input = op.as<ReadInput>()) rebuild.to().define(WriteInput{input->key}, rebuild[latest], site);
    if (const auto* state = op.as<ReadState>()) rebuild.to().define(WriteState{state->key}, rebuild[latest], site);
  }
  return std::move(rebuild).finish();
}

/// Runs code that an op or a user supplied, and says which node an error in it is about.
template <std::invocable Action>
decltype(auto) on_behalf_of(const Origin& origin, Action&& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail(origin, ": ", error.what());
  }
}

}  // namespace tsched::detail

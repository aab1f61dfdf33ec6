#pragma once

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/graph/evaluate.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/ops/place.hpp"
#include "tsched/passes/join_pads.hpp"
#include "tsched/passes/materialize.hpp"
#include "tsched/passes/stored_values.hpp"

namespace tsched::detail {

/// Below this, reading through the concatenation is cheaper than a kernel for each part.
inline constexpr std::int64_t least_assembled_bytes = 64 << 10;

/// The parts of a concatenation as no more than `most_parts`, by joining neighbours first. Concatenations that begin
/// alike share those joins.
[[nodiscard]] inline Values in_batches(Values parts, int axis) {
  while (std::ssize(parts) > most_parts) {
    Values fewer;
    auto next = parts.begin();
    for (; parts.end() - next >= most_parts; next += most_parts)
      fewer.push_back(concat({next, next + most_parts}, axis));
    fewer.insert(fewer.end(), next, parts.end());
    parts = std::move(fewer);
  }
  return parts;
}

/// An op that can read a transposed matrix gets the copy from under the transpose. That moves whole rows, and serves
/// the readers of both forms.
[[nodiscard]] inline Value placed_for(const Op& reader, Value view, const Origin& origin) {
  const GraphData& data = data_of(view.graph());
  const Node node = data.producer(view.id());
  const auto* turned = node.op.as<Transpose>();
  if (turned == nullptr || reader.as<op::MatMul>() == nullptr || turned->axes != last_two_swapped(view.rank()))
    return place(view, origin);
  const Value copy = placed_for(reader, data.value(node.inputs[0]), origin);
  const Inheriting inheriting(data_of(view.graph()), node.origin);
  return flipped(copy);
}

/// By ValueId, the slices that are worth saving as copies: libraries read them in backward, which needs nothing else of
/// the far larger value under them. So it is with v, where q and k of the same projection are rotated and
/// `widen_formulas` does not apply.
[[nodiscard]] inline std::vector<bool> slices_to_save(const GraphData& data) {
  constexpr std::int64_t least_bytes = 1 << 20;
  const std::vector<Stored> stored = stored_values(data);
  std::vector<bool> is_operand(data.entries.size());
  // By a formula of backward's, or by one that it may repeat.
  std::vector<bool> is_read(data.entries.size());
  for (std::size_t i = data.nodes.size(); i-- > 0;) {
    const Node& node = data.nodes[i];
    const auto is_repeated = [&](ValueId id) { return is_read[id] && (node.op.is_view() || stored[id] == Stored::no); };
    const bool is_forward = node.origin.phase == Phase::forward;
    if (is_forward && !(node.op.is_fusible() && std::ranges::any_of(node.results, is_repeated))) continue;
    for (const ValueId input : node.inputs) (node.op.is_fusible() ? is_read : is_operand)[input] = true;
  }
  Sizes wanted(data.entries.size());
  for (ValueId id = 0; id < is_operand.size(); ++id)
    wanted[data.base_of(id)] += is_operand[id] ? data.type(id).bytes() : 0;
  for (ValueId id = 0; id < is_operand.size(); ++id) {
    const ValueId base = data.base_of(id);
    const std::int64_t whole = data.type(base).bytes();
    is_operand[id] = is_operand[id] && data.producer(id).origin.phase == Phase::forward && !is_read[base] &&
                     !data.producer(base).is_source() && whole >= least_bytes && wanted[base] <= whole / 3;
  }
  return is_operand;
}

TSCHED_API Graph place_operands(const Graph& graph) {
  const GraphData& data = data_of(graph);
  Rebuild rebuild(graph);
  const std::vector<bool> is_copied = slices_to_save(data);
  std::vector<int> views(data.entries.size());
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    Origin origin = node.origin;
    origin.policy = Policy::automatic;
    Values inputs = rebuild.inputs(i);
    if (node.op.is_view()) {
      if (views[node.inputs[0]] == most_views) inputs[0] = place(inputs[0], origin);
      views[node.results[0]] = views[node.inputs[0]] % most_views + 1;
    } else if (const auto* joined = node.op.as<Concat>()) {
      const Inheriting inheriting(rebuild.to(), origin);
      inputs = in_batches(std::move(inputs), joined->axis);
    } else if (!node.op.is_fusible() && !node.is_effect()) {
      for (Value& input : inputs) {
        const Access access = viewed(rebuild.to(), input.id());
        if (!access.layout || !node.op.accepts(*access.layout)) input = placed_for(node.op, input, origin);
      }
    }
    rebuild.map(i, rebuild.copy(i, inputs, node.origin));
    if (node.op.is_view() && is_copied[node.results[0]]) rebuild.map(i, {place(rebuild[node.results[0]], origin)});
  }
  return std::move(rebuild).finish();
}

/// The forward values that backward reads, if its gradients come from outside. The caller may change an output before
/// that, so none of these can lie in one.
[[nodiscard]] inline std::set<ValueId> saved_between_calls(const GraphData& data) {
  std::set<ValueId> saved;
  const auto is_late = [](const Node& node) {
    const auto* read = node.op.as<ReadInput>();
    return read != nullptr && read->late && !read->key.empty();
  };
  if (std::ranges::none_of(data.nodes, is_late)) return saved;
  for (const Node& node : data.nodes) {
    if (node.origin.phase == Phase::forward) continue;
    for (const ValueId input : node.inputs) {
      const ValueId base = data.base_of(input);
      if (data.producer(base).origin.phase == Phase::forward) saved.insert(base);
    }
  }
  return saved;
}

/// The concatenations that are assigned to a copy of weights. The kernel that updates a parameter writes its part.
[[nodiscard]] inline std::set<ValueId> joined_copies(const GraphData& data) {
  std::set<ValueId> copies;
  for (const Node& node : data.nodes) {
    const auto* write = node.op.as<WriteState>();
    if (write == nullptr || data.producer(node.inputs[0]).op.as<Concat>() == nullptr) continue;
    const auto read = data.named.find(title_of(ReadState{write->key}));
    if (read != data.named.end() && data.nodes[read->second].op.as<ReadState>()->role == Role::copy)
      copies.insert(node.inputs[0]);
  }
  return copies;
}

/// For each node, whether it is a concatenation whose parts are best written into place. That is so for a large one of
/// activations, unless it has two parts and one pointwise reader, as the swapped halves of rotary positions do.
[[nodiscard]] inline std::vector<bool> worth_assembling(const GraphData& data) {
  std::vector<bool> is_activation(data.nodes.size());
  std::vector<int> passes(data.nodes.size());
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    is_activation[i] = !node.op.has_formula() && node.op.as<ReadState>() == nullptr;
    for (const ValueId input : node.inputs) {
      const std::size_t producer = data.entries[input].node;
      is_activation[i] = is_activation[i] || is_activation[producer];
      const bool reads_through = node.op.is_pointwise() && node.op.as<Place>() == nullptr &&
                                 node.origin.phase == data.nodes[producer].origin.phase;
      passes[producer] += reads_through ? 1 : 2;
    }
  }
  std::vector<bool> is_worth(data.nodes.size());
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    is_worth[i] = node.op.as<Concat>() != nullptr && is_activation[i] && (passes[i] > 1 || node.inputs.size() > 2) &&
                  data.type(node.results[0]).bytes() >= least_assembled_bytes;
  }
  return is_worth;
}

TSCHED_API Graph place_results(const Graph& graph) {
  const GraphData& data = data_of(graph);
  Rebuild rebuild(graph);
  std::set<ValueId> outputs;
  // What is updated in an input's or a variable's own memory stays there, and an output of it is the copy.
  std::set<ValueId> updated;
  for (const Node& node : data.nodes) {
    if (!node.is_effect() || node.op.as<WriteOutput>() != nullptr) continue;
    const ValueId base = data.base_of(node.inputs[0]);
    if (!data.producer(base).op.traits().updates.empty()) updated.insert(base);
  }
  const std::set<ValueId> saved = saved_between_calls(data);
  const std::set<ValueId> copies = joined_copies(data);
  const std::vector<bool> is_assembled = worth_assembling(data);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    Values inputs = rebuild.inputs(i);
    const auto* concat = node.op.as<Concat>();
    if (concat != nullptr && (is_assembled[i] || copies.contains(node.results[0]))) {
      for (Value& part : inputs) part = place(part, node.origin);
      const Inheriting inheriting(rebuild.to(), node.origin);
      rebuild.map(i, {emit(Assemble{concat->axis}, inputs, data.type(node.results[0]))});
      continue;
    }
    if (node.is_effect()) {
      const Access access = viewed(data, node.inputs[0]);
      const Node producer = producer_of(rebuild[access.value]);
      const bool may_write =
          node.op.as<WriteOutput>() != nullptr
              ? !updated.contains(access.value) && !saved.contains(access.value)
              : copies.contains(access.value) || producer.op.has_launch() || !producer.op.traits().updates.empty();
      const bool library_writes_it = may_write && !producer.op.is_fusible() && !producer.is_source() && access.layout &&
                                     access.layout->is_packed() &&
                                     data.type(access.value).bytes() == inputs[0].type().bytes() &&
                                     outputs.insert(access.value).second;
      // A gradient that is only an output is written by the backward kernel that computes it.
      Origin origin = node.origin;
      if (producer.origin.phase == Phase::backward) origin.phase = Phase::backward;
      if (!library_writes_it) inputs[0] = place(inputs[0], origin);
    }
    rebuild.map(i, rebuild.copy(i, inputs, node.origin));
  }
  return std::move(rebuild).finish();
}

}  // namespace tsched::detail

#pragma once

// What the stages of pipeline.hpp leave true. Each check throws if its graph breaks it, and shares no reasoning with
// the passes. None looks into a loop's body, which is checked on its own way down the pipeline.

#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

#include "tsched/backend/conv_problem.hpp"
#include "tsched/graph/control.hpp"
#include "tsched/graph/evaluate.hpp"
#include "tsched/ops/attention.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/indexing/kernels.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/ops/norm/norm.hpp"
#include "tsched/ops/place.hpp"

namespace tsched::detail::invariant {

/// It holds after every stage: each value has one producer, which comes before its readers.
inline void well_formed(const GraphData& graph) {
  std::vector<bool> is_made(graph.entries.size());
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    for (const ValueId input : node.inputs) {
      if (input >= is_made.size() || !is_made[input]) fail(node.origin, " reads a value that no earlier node makes");
    }
    for (const ValueId result : node.results) {
      if (result >= is_made.size() || is_made[result] || graph.entries[result].node != i)
        fail(node.origin, " is not the producer of its own result");
      is_made[result] = true;
    }
  }
  if (std::count(is_made.begin(), is_made.end(), false) > 0) fail("a value has no producer");
}

inline void constant_extents(const GraphData& graph) {
  for (const Node& node : graph.nodes) {
    for (const TensorType& type : graph.types(node.results)) {
      if (!std::ranges::all_of(type.shape, [](const Extent& extent) { return extent.is_constant(); }))
        fail(node.origin, " has a named extent: ", type);
    }
  }
}

inline void no_gradient_placeholder(const GraphData& graph) {
  for (const Node& node : graph.nodes) {
    if (node.op.as<Gradient>() != nullptr) fail(node.origin, " is still a placeholder");
  }
}

/// Beside the graph's boundary, there are only formulas, reductions, library ops, ops with a launch, and loops.
inline void only_primitive_ops(const GraphData& graph) {
  for (const Node& node : graph.nodes) {
    const Op& op = node.op;
    const bool is_library_op = op.as<op::MatMul>() || ConvProblem::of(op) || op.as<op::Attention>() ||
                               op.as<op::AttentionBackward>() || op.as<op::Norm>() || is_indexing_kernel(op);
    if (!node.is_source() && !node.is_effect() && !op.is_fusible() && !is_library_op && !op.has_launch() &&
        !op.as<Control>() && !op.as<Assemble>()) {
      fail(node.origin, " leaves the op ", op.name(), ", which no kernel runs");
    }
  }
}

/// Each op with a side effect reads the token of the one before it on its channel.
inline void effects_chained(const GraphData& graph) {
  std::map<std::string_view, ValueId> tokens;
  for (const Node& node : graph.nodes) {
    if (!node.op.has_side_effect()) continue;
    if (node.results.empty() || graph.type(node.results.back()) != TensorType{DType::u8})
      fail(node.origin, " gives no token");
    const auto before = tokens.find(node.op.traits().channel);
    if (before != tokens.end() && (node.inputs.empty() || node.inputs.back() != before->second))
      fail(node.origin, " does not follow the side effect before it");
    tokens[node.op.traits().channel] = node.results.back();
  }
}

/// An op with a kernel of its own can read each operand where it lies.
inline void operands_placed(const GraphData& graph) {
  for (const Node& node : graph.nodes) {
    if (node.op.is_fusible() || node.is_effect()) continue;
    for (const ValueId input : node.inputs) {
      const Access access = viewed(graph, input);
      if (!access.layout || !node.op.accepts(*access.layout)) fail(node.origin, " cannot read the view it is given");
    }
  }
}

/// Forward needs nothing of backward, and backward reads no forward value that must be recomputed.
inline void reads_only_saved(const GraphData& graph) {
  for (const Node& node : graph.nodes) {
    const bool is_forward = node.origin.phase == Phase::forward;
    if (is_forward && node.op.as<Seed>() != nullptr) fail(node.origin, " starts a gradient in forward");
    for (const ValueId input : node.inputs) {
      const Node& producer = graph.producer(input);
      if (producer.is_source() || is_forward == (producer.origin.phase == Phase::forward)) continue;
      if (is_forward) fail(node.origin, " is in forward, and reads a value of backward");
      if (producer.origin.policy == Policy::must_recompute)
        fail(node.origin, " reads ", producer.origin, ", which may not be saved");
    }
  }
}

/// What must lie in a given buffer is written there by a `Place`, or whole by an op's own kernel.
inline void no_stored_view(const GraphData& graph) {
  for (const Node& node : graph.nodes) {
    if (!node.is_effect() && node.op.as<Assemble>() == nullptr) continue;
    for (const ValueId input : node.inputs) {
      if (graph.producer(input).op.as<Place>() != nullptr) continue;
      const Access access = viewed(graph, input);
      const Node& writer = graph.producer(access.value);
      if (writer.op.is_fusible() || writer.is_source() || !access.layout || !access.layout->is_packed() ||
          graph.type(access.value).bytes() != graph.type(input).bytes()) {
        fail(node.origin, " stores a value that no kernel writes in its place");
      }
    }
  }
}

}  // namespace tsched::detail::invariant

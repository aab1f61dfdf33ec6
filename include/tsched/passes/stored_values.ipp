#pragma once

#include <algorithm>
#include <utility>

#include "tsched/ops/gradient.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/ops/place.hpp"
#include "tsched/passes/stored_values.hpp"

namespace tsched::detail {

inline void raise_to(Stored& known, Stored reason) { known = std::max(known, reason); }

/// Without this rule, the min cut would have backward sum a residual stream again from its start.
inline void note_reads_across_libraries(const GraphData& data, std::vector<Stored>& stored) {
  const std::vector<bool> seeded = seeded_nodes(data);
  // The most library kernels on a path to each node, and that count for each value's latest reader.
  std::vector<int> depth(data.nodes.size());
  std::vector<int> reader_depth(stored.size(), -1);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    if (seeded[i] || node.origin.phase != Phase::forward) continue;
    for (const ValueId input : node.inputs) depth[i] = std::max(depth[i], depth[data.entries[input].node]);
    if (node.op.is_view()) continue;
    for (const ValueId input : node.inputs) {
      const ValueId base = data.base_of(input);
      const int other = std::exchange(reader_depth[base], depth[i]);
      if (other >= 0 && other != depth[i]) raise_to(stored[base], Stored::likely);
    }
    if (!node.op.is_fusible() && !node.is_source()) ++depth[i];
  }
}

/// A large 16-bit product adds its bias in an epilogue, so the sum is stored in its place. A library's epilogue needs
/// that bias stored in the product's type.
inline void note_biases(const GraphData& data, std::vector<Stored>& stored) {
  for (const Node& node : data.nodes) {
    if (node.op.as<Add>() == nullptr) continue;
    const TensorType& type = data.type(node.results[0]);
    const ValueId bias = data.base_of(node.inputs[1]);
    if (data.producer(data.base_of(node.inputs[0])).op.as<op::MatMul>() == nullptr || !is_half(type.dtype) ||
        type.elements() < 1 << 16 || data.type(bias).count() != type.shape.back() ||
        data.producer(bias).inputs.empty()) {
      continue;
    }
    raise_to(stored[node.results[0]], Stored::likely);
    raise_to(stored[bias], Stored::result);
  }
}

TSCHED_API std::vector<Stored> stored_values(const GraphData& data) {
  std::vector<Stored> stored(data.entries.size());
  for (const Node& node : data.nodes) {
    if (node.op.as<Place>() != nullptr) stored[node.results[0]] = Stored::result;
    if (node.op.is_fusible()) continue;
    for (const ValueId result : node.results) stored[result] = Stored::operand;
    for (const ValueId input : node.inputs)
      raise_to(stored[data.base_of(input)], node.is_effect() ? Stored::result : Stored::operand);
  }
  note_reads_across_libraries(data, stored);
  note_biases(data, stored);
  return stored;
}

TSCHED_API std::vector<Stored> stored_and_saved_values(const GraphData& partitioned) {
  std::vector<Stored> stored = stored_values(partitioned);
  for (const Node& node : partitioned.nodes) {
    if (node.origin.phase == Phase::forward) continue;
    for (const ValueId input : node.inputs) {
      const ValueId base = partitioned.base_of(input);
      const Node& producer = partitioned.producer(base);
      const bool is_constant = producer.inputs.empty();
      if (producer.origin.phase == Phase::forward && !is_constant) raise_to(stored[base], Stored::result);
    }
  }
  return stored;
}

}  // namespace tsched::detail

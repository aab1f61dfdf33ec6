#pragma once

#include <set>
#include <string_view>

#include "tsched/ops/layout.hpp"
#include "tsched/passes/evaluate.hpp"

namespace tsched::detail {

/// Its input, written to a place of its own. It costs nothing more where it fuses with the input's kernel.
struct Place {
  static constexpr std::string_view name = "copy";
  Scalar operator()(Scalar x) const { return x; }
};

/// A concatenation that runs no kernel: each input is a `Place` that writes its own part of the result.
struct Assemble {
  static constexpr std::string_view name = "concat";
  int axis = 0;
};

/// Below this, reading through the concatenation is cheaper than a kernel for each part.
inline constexpr std::int64_t least_assembled_bytes = 64 << 10;

/// Adds a `Place` wherever a value must lie in a given buffer or layout: outputs, new state, the parts of a large
/// concatenation, and views that a library cannot read. After this pass, no view is ever stored.
[[nodiscard]] inline Graph materialize(const Graph& graph) {
  const GraphData& data = data_of(graph);
  Rebuild rebuild(graph);
  std::set<ValueId> outputs;
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    const auto* concat = node.op.as<Concat>();
    const bool assembles = concat != nullptr && data.type(node.results[0]).bytes() >= least_assembled_bytes;
    Values inputs = rebuild.inputs(i);
    for (std::size_t k = 0; k < inputs.size() && (assembles || !node.op.is_fusible()); ++k) {
      const Access access = viewed(data, node.inputs[k]);
      const Node& producer = data.producer(access.value);
      bool in_place = !assembles && access.layout && node.op.accepts(*access.layout);
      if (node.is_effect()) {
        in_place = in_place && node.op.as<WriteOutput>() != nullptr && !producer.op.is_fusible() &&
                   !producer.is_source() && data.type(access.value).bytes() == inputs[k].type().bytes() &&
                   outputs.insert(access.value).second;
      }
      if (in_place) continue;
      // A gradient that is only an output is written by the backward kernel that computes it.
      Origin origin = node.origin;
      if (node.is_effect() && producer.origin.phase == Phase::backward) origin.phase = Phase::backward;
      const Inheriting inheriting(rebuild.to(), origin);
      inputs[k] = emit(Place{}, {inputs[k]}, inputs[k].type());
    }
    const Inheriting inheriting(rebuild.to(), node.origin);
    rebuild.map(i, assembles ? Values{emit(Assemble{concat->axis}, inputs, data.type(node.results[0]))}
                             : rebuild.copy(i, inputs, node.origin));
  }
  return std::move(rebuild).finish();
}

}  // namespace tsched::detail

#pragma once

// Which values a gradient can flow to, through loops and branches too.

#include <vector>

#include "tsched/graph/control.hpp"
#include "tsched/ops/gradient.hpp"

namespace tsched::detail {

inline std::vector<bool> inputs_reached(const Control& op, std::size_t inputs, std::vector<bool> results);

/// Spreads the marks on a graph's values back to all that they depend on through real values.
inline void spread_gradient(const GraphData& data, std::vector<bool>& reached) {
  for (std::size_t i = data.nodes.size(); i-- > 0;) {
    const Node& node = data.nodes[i];
    std::vector<bool> results;
    for (const ValueId result : node.results) results.push_back(reached[result]);
    if (std::ranges::count(results, true) == 0 || node.op.as<StopGradient>() != nullptr) continue;
    const auto* control = node.op.as<Control>();
    const std::vector<bool> inputs = control != nullptr ? inputs_reached(*control, node.inputs.size(), results)
                                                        : std::vector<bool>(node.inputs.size(), true);
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      if (inputs[k] && is_real(data.type(node.inputs[k]).dtype)) reached[node.inputs[k]] = true;
    }
  }
}

/// A carry that a step's results depend on passes the gradient to the step before, so this goes round until it settles.
inline std::vector<bool> inputs_reached(const Control& op, std::size_t inputs, std::vector<bool> results) {
  std::vector<bool> found(inputs);
  for (std::size_t round = 0; round <= op.carries; ++round) {
    for (const Body& body : op.bodies) {
      const GraphData& data = data_of(*body);
      std::vector<bool> reached(data.entries.size());
      for (const Node& node : data.nodes) {
        const auto* output = node.op.as<WriteOutput>();
        if (output != nullptr && results[output->position]) reached[node.inputs[0]] = true;
      }
      spread_gradient(data, reached);
      for (const Node& node : data.nodes) {
        const auto* input = node.op.as<ReadInput>();
        if (input != nullptr && reached[node.results[0]]) found[input->position] = true;
      }
    }
    const std::vector<bool> before = results;
    for (std::size_t i = 0; i < op.carries; ++i) results[i] = found[i] = found[i] || results[i];
    if (results == before) break;
  }
  return found;
}

}  // namespace tsched::detail

#pragma once

// State that several ops of one step advance in turn, as the uses of a batch norm do its running statistics.

#include <concepts>
#include <string>

#include "tsched/ops/broadcast.hpp"

namespace tsched::detail {

/// What the step has assigned to a variable so far, or else the value itself.
[[nodiscard]] inline Value assigned_so_far(Value variable) {
  const GraphData& data = data_of(variable.graph());
  const auto* read = producer_of(variable).op.as<ReadState>();
  const auto write = read != nullptr ? data.named.find(title_of(WriteState{read->key})) : data.named.end();
  return write == data.named.end() ? variable : data.value(data.nodes[write->second].inputs[0]);
}

/// Removes the assignment to a variable, and gives the value that it would have had after the step.
inline Value take_back(Value variable) {
  GraphData& data = data_of(variable.graph());
  const auto* read = producer_of(variable).op.as<ReadState>();
  const auto write = read != nullptr ? data.named.find(title_of(WriteState{read->key})) : data.named.end();
  if (write == data.named.end()) return variable;
  // Node indices must not shift, so the assignment becomes an unused constant.
  Node& node = data.nodes[write->second];
  const Value assigned = data.value(node.inputs[0]);
  node = {Fill{}, {}, {static_cast<ValueId>(data.entries.size())}, node.origin};
  data.entries.push_back({{}, write->second});
  data.named.erase(write);
  return assigned;
}

/// Assigns `next(x)`, where x is what the step has assigned so far, or else the variable itself.
template <std::invocable<Value> Next>
void advance(Value variable, const Next& next, Site site) {
  assign(variable, next(take_back(variable)), site);
}

/// Assigns in place of whatever the step has assigned so far.
inline void reassign(Value variable, Value next, Site site) {
  take_back(variable);
  assign(variable, next, site);
}

}  // namespace tsched::detail

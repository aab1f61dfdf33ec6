#pragma once

// Loops and branches on flat lists of values. control_flow.hpp gives them their types.

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/control/nested.hpp"
#include "tsched/ops/control/trace.hpp"

namespace tsched::detail {

/// Lists every difference at once.
inline void require_same_types(std::string_view op, Site site, const char* what, const Values& given,
                               const Values& wanted) {
  std::vector<std::string> faults;
  if (given.size() != wanted.size()) faults.push_back(cat(given.size(), " tensors stand for ", wanted.size()));
  for (std::size_t i = 0; i < std::min(given.size(), wanted.size()); ++i) {
    if (given[i].type() != wanted[i].type())
      faults.push_back(cat(what, " ", i, " is ", wanted[i].type(), ", and then ", given[i].type()));
  }
  if (!faults.empty()) fail(op, " at ", site, ": ", join(faults, "; "));
}

/// While it lives, random ops depend on the step.
class InLoop {
 public:
  explicit InLoop(Value step) : data_(&data_of(step.graph())) { data_->loop_steps.push_back(step); }
  InLoop(const InLoop&) = delete;
  InLoop& operator=(const InLoop&) = delete;
  ~InLoop() { data_->loop_steps.pop_back(); }

 private:
  GraphData* data_;
};

/// `step` takes the carries and a slice of each of `sliced`, and gives the next carries and what to stack. Variables
/// that it assigns to are carried along.
[[nodiscard]] inline Values add_loop(Control op, Values carries, Values sliced, const FlatBody& step, Site site) {
  Graph& graph = (carries.empty() ? sliced : carries).at(0).graph();
  Trace trace(graph, op.name, site);
  carries = trace.returned(carries);
  sliced = trace.returned(sliced);
  Values carried;
  Values slices;
  for (const Value& x : carries) carried.push_back(trace.argument(x.type()));
  for (const Value& x : sliced) slices.push_back(trace.argument(slice_type(x.type())));
  const Value number = op.kind == Control::Kind::until ? carried[1] : trace.argument({DType::i32});
  const auto joined = [](Values a, const Values& b) {
    a.insert(a.end(), b.begin(), b.end());
    return a;
  };

  Values next = [&] {
    const InLoop in_loop(number);
    return trace.returned(step(joined(carried, slices)));
  }();
  const std::size_t own = carries.size();
  const Values stacked(next.begin() + static_cast<std::ptrdiff_t>(std::min(own, next.size())), next.end());
  next.resize(next.size() - stacked.size());
  require_same_types(op.name, site, "carry", next, carried);
  Values variables;
  for (const auto& [variable, change] : trace.close()) {
    variables.push_back(data_of(graph).value(variable));
    carries.push_back(change.before);
    carried.push_back(change.before);
    next.push_back(change.after);
  }
  if (op.length == 0) {
    if (!stacked.empty()) fail(op.name, " at ", site, ": a scan of no steps has nothing to stack");
    carries.resize(own);
    return carries;
  }

  Values captured;
  if (op.kind == Control::Kind::scan &&
      Trace::Extraction(trace, joined(joined(carried, slices), {number}), joined(next, stacked), true, captured)
          .reads(number)) {
    sliced.push_back(emit(graph, Iota{}, {DType::i32, {op.length}}, site));
    slices.push_back(number);
  }
  const Trace::Extraction extraction(trace, joined(carried, slices), joined(next, stacked), true, captured);
  op.bodies = {extraction.body(captured)};
  op.carries = carries.size();
  op.sliced = sliced.size();
  Values results = add_control(op, joined(joined(carries, sliced), captured), site);
  for (std::size_t i = own; i < op.carries; ++i) reassign(variables[i - own], results[i], site);
  results.erase(results.begin() + static_cast<std::ptrdiff_t>(own),
                results.begin() + static_cast<std::ptrdiff_t>(op.carries));
  return results;
}

inline void require_flag(std::string_view op, Value flag, Site site) {
  if (flag.type() != TensorType{DType::boolean})
    reject(op, flag, site, "the condition is ", flag.type(), ", not a bool scalar");
}

/// Refuses a loop whose test reads a variable that its body assigns to: the test would see the value from a step
/// before.
inline void refuse_if_read(const GraphData& data, const std::string& key, std::size_t first, Site site) {
  for (std::size_t i = first; i < data.nodes.size() && key != random_step_key; ++i) {
    for (const ValueId input : data.nodes[i].inputs) {
      const auto* read = data.producer(data.base_of(input)).op.as<ReadState>();
      if (read != nullptr && read->key == key)
        fail("while_loop at ", site, ": its test reads '", key, "', which its body assigns to; make that a carry");
    }
  }
}

}  // namespace tsched::detail

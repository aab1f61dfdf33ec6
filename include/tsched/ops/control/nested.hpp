#pragma once

// Loops and branches on flat lists of values. control_flow.hpp gives them their types.

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tsched/ops/check.hpp"
#include "tsched/ops/control/trace.hpp"

namespace tsched::detail {

using FlatBody = std::function<Values(const Values&)>;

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

[[nodiscard]] inline Extent scan_length(const Values& sliced, Site site) {
  for (const Value& x : sliced) {
    if (x.rank() == 0) reject("scan", x, site, "cannot scan over ", x.type());
    if (x.shape()[0] != sliced[0].shape()[0])
      reject("scan", x, site, sliced[0].type(), " and ", x.type(), " differ in length");
  }
  return sliced.at(0).shape()[0];
}

/// The test would see the variable as it was a step before.
inline void refuse_if_read(const GraphData& data, const std::string& key, std::size_t first, Site site) {
  for (std::size_t i = first; i < data.nodes.size() && key != random_step_key; ++i) {
    for (const ValueId input : data.nodes[i].inputs) {
      const auto* read = data.producer(data.base_of(input)).op.as<ReadState>();
      if (read != nullptr && read->key == key)
        fail("while_loop at ", site, ": its test reads '", key, "', which its body assigns to; make that a carry");
    }
  }
}

[[nodiscard]] inline Values add_while(const Values& carries, const std::function<Value(const Values&)>& test,
                                      const FlatBody& step, std::optional<std::int64_t> most, Site site) {
  if (most && (*most < 1 || *most >= Control::endless))
    fail("while_loop at ", site, ": ", *most, " is no limit on iterations");
  const auto flag_for = [&](const Values& now) {
    const Value flag = test(now);
    require_flag("while_loop", flag, site);
    return flag;
  };
  Values all{flag_for(carries), emit(carries.at(0).graph(), Fill{}, {DType::i32}, site)};
  all.insert(all.end(), carries.begin(), carries.end());
  const auto counted_step = [&](const Values& now) {
    const GraphData& data = data_of(now[0].graph());
    const std::size_t first = data.nodes.size();
    Values next = step({now.begin() + 2, now.end()});
    const std::size_t tested = data.nodes.size();
    require_same_types("while_loop", site, "carry", next, carries);
    next.insert(next.begin(), {flag_for(next), add(now[1], 1, site)});
    for (std::size_t i = first; i < tested; ++i) {
      if (const auto* write = data.nodes[i].op.as<WriteState>()) refuse_if_read(data, write->key, tested, site);
    }
    return next;
  };
  const Values last =
      add_loop({.name = "while_loop", .kind = Control::Kind::until, .length = most.value_or(Control::endless)}, all, {},
               counted_step, site);
  if (most) fail_if(last[0], cat("while_loop needs more than its ", *most, " iterations"), site);
  return {last.begin() + 2, last.end()};
}

/// A variable that one side assigns to keeps its value on the other.
[[nodiscard]] inline Values add_branch(Value flag, const std::array<std::function<Values()>, 2>& sides, Site site) {
  require_flag("cond", flag, site);
  std::vector<Trace> traces;
  std::array<Values, 2> results;
  std::array<std::map<ValueId, Trace::Change>, 2> assigned;
  std::map<ValueId, Value> variables;
  for (const std::size_t side : {0, 1}) {
    Trace& trace = traces.emplace_back(flag.graph(), "cond", site);
    results[side] = trace.returned(sides[side]());
    assigned[side] = trace.close();
    for (const auto& [variable, change] : assigned[side]) variables[variable] = change.before;
  }
  require_same_types("cond", site, "result", results[1], results[0]);
  const std::size_t own = results[0].size();
  if (own + variables.size() == 0) return {};

  GraphData& data = data_of(flag.graph());
  Values captured{data.latest(flag.id())};
  std::vector<Trace::Extraction> extractions;
  for (const std::size_t side : {0, 1}) {
    for (const auto& [variable, before] : variables)
      results[side].push_back(assigned[side].contains(variable) ? assigned[side][variable].after : before);
    extractions.emplace_back(traces[side], Values{}, results[side], false, captured);
  }
  const Control op{.name = "cond",
                   .kind = Control::Kind::branch,
                   .bodies = {extractions[0].body(captured), extractions[1].body(captured)}};
  Values chosen = add_control(op, captured, site);
  for (std::size_t i = own; const auto& [variable, before] : variables)
    reassign(data.value(variable), chosen[i++], site);
  chosen.resize(own);
  return chosen;
}

}  // namespace tsched::detail

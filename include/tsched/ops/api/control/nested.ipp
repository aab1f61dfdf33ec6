#pragma once

#include <map>
#include <vector>

#include "tsched/ops/api/control/nested.hpp"
#include "tsched/ops/control/nested.hpp"

namespace tsched::detail {

TSCHED_API Extent scan_length(const Values& sliced, Site site) {
  for (const Value& x : sliced) {
    if (x.rank() == 0) reject("scan", x, site, "cannot scan over ", x.type());
    if (x.shape()[0] != sliced[0].shape()[0])
      reject("scan", x, site, sliced[0].type(), " and ", x.type(), " differ in length");
  }
  return sliced.at(0).shape()[0];
}

TSCHED_API Values add_while(const Values& carries, const std::function<Value(const Values&)>& test,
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

TSCHED_API Values add_branch(Value flag, const std::array<std::function<Values()>, 2>& sides, Site site) {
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
  if (own + variables.size() == 0 && !traces[0].has_effects() && !traces[1].has_effects()) return {};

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

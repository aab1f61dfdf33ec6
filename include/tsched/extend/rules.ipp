#pragma once

#include <algorithm>

#include "tsched/algo/decompose.hpp"
#include "tsched/extend/rules.hpp"
#include "tsched/graph/rebuild.hpp"

namespace tsched {

TSCHED_API Rules& Rules::add(const Rules& others) {
  for (const Entry& entry : others.entries_) add(entry);
  return *this;
}

TSCHED_API Rules& Rules::remove(const std::string& name) {
  if (std::erase_if(entries_, [&](const Entry& entry) { return entry.name == name; }) == 0) {
    detail::fail("there is no rule '", name, "'; the rules are: ", detail::join(names()));
  }
  return *this;
}

TSCHED_API std::vector<std::string> Rules::names() const {
  std::vector<std::string> result;
  for (const Entry& entry : entries_) result.push_back(entry.name);
  return result;
}

TSCHED_API Rules& Rules::add(Entry entry) {
  for (const Entry& known : entries_) {
    if (known.name == entry.name) detail::fail("there is already a rule '", entry.name, "'");
  }
  entries_.push_back(std::move(entry));
  return *this;
}

namespace detail {

TSCHED_API std::optional<Values> ask(const Rules& rules, const Op& op, const Call& call, Matches& matches) {
  for (std::size_t i = rules.entries_.size(); i-- > 0;) {
    const Rules::Entry& entry = rules.entries_[i];
    if (entry.type != op.type()) continue;
    if (std::optional<Values> results = entry.rule(op, call)) {
      ++matches[entry.name];
      return results;
    }
  }
  return std::nullopt;
}

TSCHED_API bool has_rule_for(const Rules& rules, const Op& op) {
  return std::ranges::find(rules.entries_, op.type(), &Rules::Entry::type) != rules.entries_.end();
}

TSCHED_API void add_graph_rule(Rules& rules, std::string name, GraphRule rule) {
  rules.add(Rules::Entry{std::move(name), typeid(Graph), nullptr, rule});
}

TSCHED_API bool apply_graph_rules(Graph& graph, const Rules& rules, Matches& matches) {
  bool has_matched = false;
  for (const Rules::Entry& entry : rules.entries_) {
    const int count = entry.on_graph != nullptr ? entry.on_graph(graph) : 0;
    if (count == 0) continue;
    matches[entry.name] += count;
    has_matched = true;
  }
  return has_matched;
}

TSCHED_API bool replace(const GraphData& data, std::size_t index, Rebuild& rebuild,
                        const std::function<std::optional<Values>(const Op&, const Call&)>& expand) {
  const Node& node = data.nodes[index];
  // Saving is asked for the op's result, not for every step towards it.
  Origin inner = node.origin;
  if (saves(inner.policy)) inner.policy = Policy::automatic;
  const Inheriting inheriting(rebuild.to(), inner);
  const Call call{rebuild.graph(), rebuild.inputs(index), data.types(node.results)};
  const std::optional<Values> results = on_behalf_of(node.origin, [&] { return expand(node.op, call); });
  if (!results) return false;

  if (results->size() != call.results.size()) {
    fail(node.origin, ": a rule for ", node.op.name(), " gives ", results->size(), " results, not ",
         call.results.size());
  }
  for (std::size_t i = 0; i < results->size(); ++i) {
    const Value result = (*results)[i];
    if (!result || &result.graph() != &call.graph || result.type() != call.results[i]) {
      fail(node.origin, ": a rule for ", node.op.name(), " gives ", result ? to_string(result.type()) : "nothing",
           " where this graph needs ", call.results[i]);
    }
    if (node.origin.policy != Policy::automatic) rebuild.to().tag(result.id(), node.origin);
  }
  rebuild.map(index, *results);
  return true;
}

TSCHED_API Graph apply_rules(Graph graph, const Rules& rules, const CallFilter& falls_back, Matches& matches) {
  const auto expand = [&](const Op& op, const Call& call) -> std::optional<Values> {
    if (std::optional<Values> results = ask(rules, op, call, matches)) return results;
    return falls_back(op, call) ? op.decompose(call) : std::nullopt;
  };
  // Making a `Call` costs more than keeping the node, and most types of op have nothing to ask.
  const auto rule = [&](const NodeDag& dag, std::size_t node, Rebuild& rebuild) {
    const GraphData& data = data_of(dag.graph);
    const Op& op = data.nodes[node].op;
    return (op.is_decomposable() || has_rule_for(rules, op)) && replace(data, node, rebuild, expand);
  };
  return algo::decompose<Rebuild>(NodeDag{std::move(graph)}, rule).graph;
}

}  // namespace detail

}  // namespace tsched

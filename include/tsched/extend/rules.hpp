#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <typeindex>
#include <utility>
#include <vector>

#include "tsched/graph/api.hpp"

namespace tsched {

class Rules;

namespace detail {

class Rebuild;

/// How often each rule applied.
using Matches = std::map<std::string, int>;

/// What the latest rule that does not decline gives.
[[nodiscard]] TSCHED_API std::optional<Values> ask(const Rules& rules, const Op& op, const Call& call,
                                                   Matches& matches);

[[nodiscard]] TSCHED_API bool has_rule_for(const Rules& rules, const Op& op);

/// A rule that must see several nodes at once. It changes the graph, and returns how often it matched.
using GraphRule = int (*)(Graph&);

TSCHED_API void add_graph_rule(Rules& rules, std::string name, GraphRule rule);

/// Applies each such rule once, and says whether any matched.
TSCHED_API bool apply_graph_rules(Graph& graph, const Rules& rules, Matches& matches);

}  // namespace detail

/// Named ways to write an op in other ops. A rule may decline by returning nothing; the latest added is asked first.
class Rules {
 public:
  template <Operation O, std::invocable<const O&, const Call&> Rule>
  Rules& add(std::string name, Rule rule) {
    return add(Entry{std::move(name), typeid(O),
                     [rule = std::move(rule)](const detail::Op& op, const Call& call) -> std::optional<Values> {
                       return rule(*op.as<O>(), call);
                     }});
  }

  TSCHED_API Rules& add(const Rules& others);

  TSCHED_API Rules& remove(const std::string& name);

  [[nodiscard]] TSCHED_API std::vector<std::string> names() const;

 private:
  friend std::optional<Values> detail::ask(const Rules& rules, const detail::Op& op, const Call& call,
                                           detail::Matches& matches);
  friend bool detail::has_rule_for(const Rules& rules, const detail::Op& op);
  friend void detail::add_graph_rule(Rules& rules, std::string name, detail::GraphRule rule);
  friend bool detail::apply_graph_rules(Graph& graph, const Rules& rules, detail::Matches& matches);

  struct Entry {
    std::string name;
    std::type_index type;
    std::function<std::optional<Values>(const detail::Op&, const Call&)> rule;
    detail::GraphRule on_graph = nullptr;
  };

  TSCHED_API Rules& add(Entry entry);

  std::vector<Entry> entries_;
};

namespace detail {

/// Asks `expand` for a node's replacement, checks it, and maps the node to it.
TSCHED_API bool replace(const GraphData& data, std::size_t index, Rebuild& rebuild,
                        const std::function<std::optional<Values>(const Op&, const Call&)>& expand);

using CallFilter = std::function<bool(const Op&, const Call&)>;

/// Applies the rules until none matches. An op that `falls_back` and that no rule takes uses its own decomposition.
[[nodiscard]] TSCHED_API Graph apply_rules(Graph graph, const Rules& rules, const CallFilter& falls_back,
                                           Matches& matches);

}  // namespace detail

}  // namespace tsched

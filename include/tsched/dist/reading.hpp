#pragma once

// What several passes ask of the graph that they are given.

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tsched/extend/transform.hpp"

namespace tsched::detail::dist {

/// It reads an input, state or a saved value.
[[nodiscard]] inline bool is_source(const NodeView& node) { return node.inputs.empty() && !node.key.empty(); }

[[nodiscard]] inline bool is_cast(const NodeView& node) {
  return node.op.is_pointwise() && node.inputs.size() == 1 && node.op.name() == "cast";
}

/// Some of one graph's values.
class ValueSet {
 public:
  void add(Value x) { ids_.insert(x.id()); }
  void add(const Values& all) {
    for (const Value& x : all) add(x);
  }

  [[nodiscard]] bool has(Value x) const { return ids_.contains(x.id()); }
  [[nodiscard]] bool has_any(const Values& all) const {
    return std::ranges::any_of(all, [&](Value x) { return has(x); });
  }
  [[nodiscard]] bool has_all(const Values& all) const {
    return std::ranges::all_of(all, [&](Value x) { return has(x); });
  }

 private:
  std::set<std::uint32_t> ids_;
};

/// A graph's nodes, by the values that they make.
class Producers {
 public:
  explicit Producers(const Graph& graph) : nodes_(nodes(graph)) {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      for (const Value& x : nodes_[i].results) index_[x.id()] = i;
    }
  }

  [[nodiscard]] const std::vector<NodeView>& all() const { return nodes_; }
  [[nodiscard]] const NodeView& of(Value x) const { return nodes_[index_.at(x.id())]; }

  /// The single number that x repeats, or else x.
  [[nodiscard]] Value unrepeated(Value x) const {
    const NodeView& node = of(x);
    return node.op.is_view() && node.inputs[0].type().elements() == 1 ? node.inputs[0] : x;
  }

 private:
  std::vector<NodeView> nodes_;
  std::map<std::uint32_t, std::size_t> index_;
};

}  // namespace tsched::detail::dist

#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>
#include <queue>
#include <string>
#include <vector>

#include "tsched/core/error.hpp"

namespace tsched::algo {

template <class R>
concept IndexRange = requires(R& range) {
  { *std::begin(range) } -> std::convertible_to<std::size_t>;
  std::end(range);
};

/// Any directed acyclic graph whose nodes are numbered from 0. If it has `name(node)`, errors use that.
template <class G>
concept Dag = requires(const G& dag, std::size_t node) {
  { dag.size() } -> std::convertible_to<std::size_t>;
  { dag.inputs(node) } -> IndexRange;
};

/// A DAG whose nodes take time. If it has `share(node)`, that is how much of the device a node fills.
template <class G>
concept CostedDag = Dag<G> && requires(const G& dag, std::size_t node) {
  { dag.cost(node) } -> std::convertible_to<double>;
};

/// A DAG whose nodes also write one buffer each.
template <class G>
concept SizedDag = CostedDag<G> && requires(const G& dag, std::size_t node) {
  { dag.bytes(node) } -> std::convertible_to<std::int64_t>;
};

}  // namespace tsched::algo

namespace tsched::detail::planning {

using Indices = std::vector<std::size_t>;
/// For each node, its neighbours on one side.
using Adjacency = std::vector<Indices>;
using NodeNames = std::function<std::string(std::size_t)>;
using LowestFirst = std::priority_queue<std::size_t, Indices, std::greater<>>;

inline constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

inline void sort_unique(Indices& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

[[nodiscard]] inline bool contains(const Indices& items, std::size_t item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

/// Where each node stands in `order`, or `none`.
[[nodiscard]] inline Indices positions_in(const Indices& order, std::size_t nodes) {
  Indices positions(nodes, none);
  for (std::size_t i = 0; i < order.size(); ++i) positions[order[i]] = i;
  return positions;
}

[[nodiscard]] inline Adjacency transposed(const Adjacency& edges) {
  Adjacency result(edges.size());
  for (std::size_t node = 0; node < edges.size(); ++node) {
    for (const std::size_t other : edges[node]) result[other].push_back(node);
  }
  return result;
}

[[nodiscard]] inline Indices degrees(const Adjacency& edges) {
  Indices result;
  result.reserve(edges.size());
  for (const Indices& neighbours : edges) result.push_back(neighbours.size());
  return result;
}

/// Every node that is still `waiting` has an input that is too, so following those must come back on itself.
[[noreturn]] inline void fail_with_cycle(const Adjacency& inputs, const Indices& waiting, const NodeNames& name) {
  constexpr std::size_t most_named = 8;
  const auto blocker = [&](std::size_t node) {
    return *std::find_if(inputs[node].begin(), inputs[node].end(), [&](std::size_t i) { return waiting[i] > 0; });
  };
  std::size_t start = 0;
  while (waiting[start] == 0) ++start;
  for (std::vector<bool> seen(inputs.size()); !seen[start]; start = blocker(start)) seen[start] = true;
  std::string path = name(start);
  std::size_t node = blocker(start);
  for (std::size_t named = 1; node != start && named < most_named; node = blocker(node), ++named) {
    path += cat(" needs ", name(node), ", which");
  }
  fail("the graph has a cycle: ", path, node == start ? " needs " : " in the end needs ", name(start));
}

/// Inputs before their readers, and otherwise the lowest index first.
[[nodiscard]] inline Indices sort_topologically(const Adjacency& inputs, const NodeNames& name) {
  const Adjacency readers = transposed(inputs);
  Indices waiting = degrees(inputs);
  LowestFirst ready;
  for (std::size_t node = 0; node < inputs.size(); ++node) {
    if (waiting[node] == 0) ready.push(node);
  }
  Indices order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const std::size_t reader : readers[order.back()]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (order.size() < inputs.size()) fail_with_cycle(inputs, waiting, name);
  return order;
}

template <algo::Dag G>
[[nodiscard]] std::string name_in(const G& dag, std::size_t node) {
  if constexpr (requires { std::string(dag.name(node)); }) {
    return std::string(dag.name(node));
  } else {
    return cat("node ", node);
  }
}

template <algo::Dag G>
[[nodiscard]] double share_in(const G& dag, std::size_t node) {
  if constexpr (requires { static_cast<double>(dag.share(node)); }) {
    return static_cast<double>(dag.share(node));
  } else {
    return 0;
  }
}

/// A checked copy of the edges, so that only this loop is instantiated for each type of graph.
template <algo::Dag G>
[[nodiscard]] Adjacency inputs_in(const G& dag) {
  Adjacency inputs(static_cast<std::size_t>(dag.size()));
  for (std::size_t node = 0; node < inputs.size(); ++node) {
    for (const auto input : dag.inputs(node)) {
      inputs[node].push_back(static_cast<std::size_t>(input));
      if (inputs[node].back() >= inputs.size()) {
        fail(name_in(dag, node), " reads node ", static_cast<std::int64_t>(inputs[node].back()), ", but the graph has ",
             inputs.size(), " nodes");
      }
    }
  }
  return inputs;
}

}  // namespace tsched::detail::planning

namespace tsched::algo {

/// Inputs before their readers, and otherwise the lowest index first. A cycle is an error that names its nodes.
template <Dag G>
[[nodiscard]] std::vector<std::size_t> topological_order(const G& dag) {
  namespace planning = detail::planning;
  return planning::sort_topologically(planning::inputs_in(dag),
                                      [&](std::size_t node) { return planning::name_in(dag, node); });
}

}  // namespace tsched::algo

#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "tsched/algo/dag.hpp"
#include "tsched/core/bytes.hpp"

namespace tsched {
namespace detail {

/// Dinic's maximum flow, without recursion.
class FlowNetwork {
 public:
  static constexpr std::int64_t unbounded = std::numeric_limits<std::int64_t>::max() / 2;

  explicit FlowNetwork(std::size_t vertices) : arcs_of_(vertices) {}

  void connect(std::size_t from, std::size_t to, std::int64_t capacity) {
    arcs_of_[from].push_back(arcs_.size());
    arcs_.push_back({to, capacity});
    arcs_of_[to].push_back(arcs_.size());
    arcs_.push_back({from, 0});
  }

  /// Each vertex's distance to the sink over arcs whose residual capacity exceeds `floor`, or -1.
  [[nodiscard]] std::vector<int> distances(std::size_t sink, std::int64_t floor = 0) const {
    std::vector<int> distance(arcs_of_.size(), -1);
    std::vector<std::size_t> queue{sink};
    distance[sink] = 0;
    for (std::size_t i = 0; i < queue.size(); ++i) {
      for (const std::size_t arc : arcs_of_[queue[i]]) {
        const std::size_t from = arcs_[arc].to;
        if (arcs_[arc ^ 1U].residual <= floor || distance[from] >= 0) continue;
        distance[from] = distance[queue[i]] + 1;
        queue.push_back(from);
      }
    }
    return distance;
  }

  void saturate(std::size_t source, std::size_t sink) {
    for (std::vector<int> distance; (distance = distances(sink))[source] >= 0;) {
      std::vector<std::size_t> tried(arcs_of_.size());
      std::vector<std::size_t> path;
      while (tried[source] < arcs_of_[source].size()) {
        const std::size_t at = path.empty() ? source : arcs_[path.back()].to;
        if (at == sink) {
          push_along(path);
          path.clear();
        } else if (tried[at] == arcs_of_[at].size()) {
          distance[at] = -1;
          path.pop_back();
        } else if (const std::size_t arc = arcs_of_[at][tried[at]];
                   arcs_[arc].residual > 0 && distance[arcs_[arc].to] == distance[at] - 1) {
          path.push_back(arc);
        } else {
          ++tried[at];
        }
      }
    }
  }

 private:
  struct Arc {
    std::size_t to;
    std::int64_t residual;
  };

  void push_along(const std::vector<std::size_t>& path) {
    std::int64_t flow = unbounded;
    for (const std::size_t arc : path) flow = std::min(flow, arcs_[arc].residual);
    for (const std::size_t arc : path) {
      arcs_[arc].residual -= flow;
      arcs_[arc ^ 1U].residual += flow;
    }
  }

  std::vector<Arc> arcs_;
  std::vector<std::vector<std::size_t>> arcs_of_;
};

}  // namespace detail

namespace algo {

enum class Side : std::uint8_t { either, before, after };

struct CutNode {
  /// The cost of carrying its value across the cut, or nothing if that is not allowed.
  std::optional<std::int64_t> weight{};
  /// Where it must be computed.
  Side side = Side::either;
};

struct Cut {
  /// The nodes whose values cross, in ascending order.
  std::vector<std::size_t> saved{};
  /// Whether each node is computed after the cut, from those.
  std::vector<bool> after{};
  std::int64_t weight = 0;
};

/// The lightest set of values from which the nodes that must come after can be computed.
/// Among equals it takes the latest, which leaves least to rematerialize.
template <Dag G, std::invocable<std::size_t> Describe>
  requires std::convertible_to<std::invoke_result_t<Describe, std::size_t>, CutNode>
[[nodiscard]] Cut min_cut(const G& dag, Describe describe) {
  using detail::FlowNetwork;
  // A node is an arc from its computation, 2n, to its value, 2n + 1.
  const std::size_t count = dag.size();
  const std::size_t source = 2 * count;
  const std::size_t sink = source + 1;
  FlowNetwork network(sink + 1);
  std::vector<CutNode> nodes;
  std::int64_t total = 0;
  for (std::size_t node = 0; node < count; ++node) {
    const auto [weight, side] = nodes.emplace_back(describe(node));
    total = detail::checked_add(total, weight.value_or(0));
    if (weight.value_or(0) < 0 || total >= FlowNetwork::unbounded / 2) {
      detail::fail("min_cut: the weight of node ", node, " is negative or too large");
    }
    network.connect(2 * node, 2 * node + 1, weight.value_or(FlowNetwork::unbounded));
    if (side == Side::before) network.connect(source, 2 * node, FlowNetwork::unbounded);
    if (side == Side::after) network.connect(2 * node, sink, FlowNetwork::unbounded);
    for (const auto index : dag.inputs(node)) {
      const auto input = static_cast<std::size_t>(index);
      if (input >= count) detail::fail("min_cut: node ", node, " reads node ", input, ", which does not exist");
      network.connect(2 * input + 1, 2 * node, FlowNetwork::unbounded);
    }
  }

  const std::vector<int> uncuttable = network.distances(sink, total);
  for (std::size_t node = 0; node < count; ++node) {
    if (nodes[node].side == Side::before && uncuttable[2 * node] >= 0) {
      detail::fail("min_cut: node ", node, " must come before the cut, but no value that follows from it may cross");
    }
  }

  network.saturate(source, sink);
  const std::vector<int> distance = network.distances(sink);
  Cut cut;
  for (std::size_t node = 0; node < count; ++node) {
    cut.after.push_back(distance[2 * node] >= 0);
    if (cut.after.back() || distance[2 * node + 1] < 0) continue;
    cut.saved.push_back(node);
    cut.weight += *nodes[node].weight;
  }
  return cut;
}

}  // namespace algo
}  // namespace tsched

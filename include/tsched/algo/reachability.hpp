#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tsched/algo/dag.hpp"

namespace tsched::algo {

/// Which nodes of a DAG depend on which. A query takes constant time, and n nodes take n²/16 bytes.
class Reachability {
 public:
  template <Dag G>
  explicit Reachability(const G& dag) : Reachability(detail::planning::inputs_in(dag), topological_order(dag)) {}

  /// Whether a path of one edge or more leads from `from` to `to`.
  [[nodiscard]] bool reaches(std::size_t from, std::size_t to) const {
    if (from >= rank_.size() || to >= rank_.size()) {
      detail::fail("a graph of ", rank_.size(), " nodes has no node ", std::max(from, to));
    }
    return rank_[from] < rank_[to] && (ancestors_[to][rank_[from] / word] & bit(rank_[from])) != 0;
  }

  /// Whether two nodes may run at the same time.
  [[nodiscard]] bool independent(std::size_t a, std::size_t b) const {
    return !reaches(a, b) && !reaches(b, a) && a != b;
  }

 private:
  static constexpr std::size_t word = 64;
  static constexpr std::uint64_t bit(std::size_t rank) { return std::uint64_t{1} << (rank % word); }

  Reachability(const detail::planning::Adjacency& inputs, const std::vector<std::size_t>& order)
      : rank_(detail::planning::positions_in(order, order.size())), ancestors_(order.size()) {
    for (const std::size_t node : order) {
      std::vector<std::uint64_t>& row = ancestors_[node];
      row.resize(rank_[node] / word + 1);
      for (const std::size_t input : inputs[node]) {
        for (std::size_t i = 0; i < ancestors_[input].size(); ++i) row[i] |= ancestors_[input][i];
        row[rank_[input] / word] |= bit(rank_[input]);
      }
    }
  }

  std::vector<std::size_t> rank_;
  /// For each node, one bit for each lower rank.
  std::vector<std::vector<std::uint64_t>> ancestors_;
};

}  // namespace tsched::algo

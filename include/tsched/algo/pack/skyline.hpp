#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "tsched/algo/pack/problem.hpp"

namespace tsched::detail::packing {

/// Blocks that wait for a place, in a k-d tree over (begin, end).
class WaitingBlocks {
 public:
  WaitingBlocks(std::span<const Block> blocks, const Order& order) : none_(order.size()) {
    for (std::size_t rank = 0; rank < order.size(); ++rank) {
      nodes_.push_back({.begin = blocks[order[rank]].begin, .end = blocks[order[rank]].end, .rank = rank});
    }
    build(0, nodes_.size(), true);
  }

  /// Removes the block of highest priority that lies within [begin, end), and gives its rank in the order.
  std::optional<std::size_t> take(std::size_t begin, std::size_t end) {
    Query query{.begin = begin, .end = end, .rank = none_};
    find(0, nodes_.size(), query);
    if (query.rank == none_) return std::nullopt;
    remove(0, nodes_.size(), query.node);
    return query.rank;
  }

 private:
  /// The root of the nodes [lo, hi) is the one in the middle. The last three fields sum up the blocks left under it.
  struct Node {
    std::size_t begin, end, rank;
    std::size_t last_begin = 0, first_end = 0, best_rank = 0;
  };
  struct Query {
    std::size_t begin, end, rank, node = 0;
  };

  static std::size_t middle(std::size_t lo, std::size_t hi) { return lo + (hi - lo) / 2; }
  [[nodiscard]] std::size_t best_rank(std::size_t lo, std::size_t hi) const {
    return lo == hi ? none_ : nodes_[middle(lo, hi)].best_rank;
  }

  void build(std::size_t lo, std::size_t hi, bool by_begin) {
    if (lo == hi) return;
    const std::size_t mid = middle(lo, hi);
    std::nth_element(nodes_.data() + lo, nodes_.data() + mid, nodes_.data() + hi,
                     [=](const Node& a, const Node& b) { return by_begin ? a.begin < b.begin : a.end < b.end; });
    build(lo, mid, !by_begin);
    build(mid + 1, hi, !by_begin);
    sum_up(lo, hi);
  }

  void sum_up(std::size_t lo, std::size_t hi) {
    const std::size_t mid = middle(lo, hi);
    Node& node = nodes_[mid];
    node.best_rank = node.rank;
    node.last_begin = node.rank == none_ ? 0 : node.begin;
    node.first_end = node.rank == none_ ? SIZE_MAX : node.end;
    const auto include = [&](const Node& child) {
      node.best_rank = std::min(node.best_rank, child.best_rank);
      node.last_begin = std::max(node.last_begin, child.last_begin);
      node.first_end = std::min(node.first_end, child.first_end);
    };
    if (lo < mid) include(nodes_[middle(lo, mid)]);
    if (mid + 1 < hi) include(nodes_[middle(mid + 1, hi)]);
  }

  void find(std::size_t lo, std::size_t hi, Query& query) const {
    if (best_rank(lo, hi) >= query.rank) return;
    const std::size_t mid = middle(lo, hi);
    const Node& node = nodes_[mid];
    if (node.last_begin < query.begin || node.first_end > query.end) return;
    if (node.rank < query.rank && node.begin >= query.begin && node.end <= query.end) {
      query.rank = node.rank;
      query.node = mid;
    }
    const bool left_first = best_rank(lo, mid) < best_rank(mid + 1, hi);
    if (left_first) find(lo, mid, query);
    find(mid + 1, hi, query);
    if (!left_first) find(lo, mid, query);
  }

  void remove(std::size_t lo, std::size_t hi, std::size_t node) {
    const std::size_t mid = middle(lo, hi);
    if (node < mid) remove(lo, mid, node);
    if (node > mid) remove(mid + 1, hi, node);
    if (node == mid) nodes_[mid].rank = none_;
    sum_up(lo, hi);
  }

  std::vector<Node> nodes_;
  std::size_t none_;
};

/// The top edge of the blocks placed so far, as flat segments.
class Skyline {
 public:
  struct Segment {
    std::size_t begin, end;
    std::int64_t height;
  };

  explicit Skyline(std::size_t sections) : ends_(sections + 1), begins_(sections + 1), heights_(sections + 1) {
    put({0, sections, 0});
  }

  /// Removes the lowest segment. The caller puts back segments that cover it.
  Segment take_lowest() {
    for (;; queue_.pop()) {
      const auto [height, begin] = queue_.top();
      if (ends_[begin] != 0 && heights_[begin] == height) return {begin, std::exchange(ends_[begin], 0), height};
    }
  }

  /// The height of the lower neighbour.
  [[nodiscard]] std::int64_t beside(const Segment& segment) const {
    return std::min(segment.begin > 0 ? heights_[begins_[segment.begin]] : unbounded,
                    ends_[segment.end] != 0 ? heights_[segment.end] : unbounded);
  }

  /// Joins it to neighbours of the same height.
  void put(Segment segment) {
    if (segment.begin == segment.end) return;
    if (const std::size_t left = begins_[segment.begin];
        segment.begin > 0 && ends_[left] == segment.begin && heights_[left] == segment.height) {
      segment.begin = left;
    }
    if (ends_[segment.end] != 0 && heights_[segment.end] == segment.height)
      segment.end = std::exchange(ends_[segment.end], 0);
    ends_[segment.begin] = segment.end;
    begins_[segment.end] = segment.begin;
    heights_[segment.begin] = segment.height;
    queue_.emplace(segment.height, segment.begin);
  }

 private:
  using Entry = std::pair<std::int64_t, std::size_t>;

  std::vector<std::size_t> ends_;      // by begin; 0 where no segment begins
  std::vector<std::size_t> begins_;    // by end
  std::vector<std::int64_t> heights_;  // by begin
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue_;
};

/// Skyline packing: the lowest segment takes the block of highest priority that fits on it. If none does, it is raised
/// to its lower neighbour. The time does not depend on how many blocks are live together.
[[nodiscard]] inline std::vector<std::int64_t> fill_skyline(const Problem& problem, const Order& order) {
  std::vector<std::int64_t> offsets(order.size());
  WaitingBlocks waiting(problem.blocks, order);
  Skyline skyline(problem.sections());
  for (std::size_t placed = 0; placed < order.size();) {
    const Skyline::Segment segment = skyline.take_lowest();
    if (const auto rank = waiting.take(segment.begin, segment.end)) {
      const Block& block = problem.blocks[order[*rank]];
      offsets[order[*rank]] = segment.height;
      skyline.put({segment.begin, block.begin, segment.height});
      skyline.put({block.begin, block.end, segment.height + block.size});
      skyline.put({block.end, segment.end, segment.height});
      ++placed;
    } else {
      skyline.put({segment.begin, segment.end, skyline.beside(segment)});
    }
  }
  return offsets;
}

}  // namespace tsched::detail::packing

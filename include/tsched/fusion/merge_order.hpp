#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace tsched::detail {

/// A topological order of a DAG whose nodes merge. A merge takes a bounded time, however far apart its nodes lie.
class MergeOrder {
 public:
  /// Appends a node that reads these earlier ones, and returns its number.
  std::size_t add(const std::vector<std::size_t>& inputs, bool is_pinned = false) {
    const std::size_t node = nodes_.size();
    nodes_.push_back({.leader = node, .label = node * spacing, .is_pinned = is_pinned});
    by_label_.emplace_hint(by_label_.end(), nodes_.back().label, node);
    for (const std::size_t input : inputs) nodes_[input].readers.push_back(node);
    return node;
  }

  /// The node that this one has been merged into, or itself.
  [[nodiscard]] std::size_t leader(std::size_t node) const {
    while (nodes_[node].leader != node) node = nodes_[node].leader;
    return node;
  }

  [[nodiscard]] bool precedes(std::size_t a, std::size_t b) const { return nodes_[a].label < nodes_[b].label; }

  /// Merges `early` into `late`. The nodes between them that depend on `early` move to just after `late`. It declines
  /// if `late` reads one of those, which would make a cycle, or if finding them takes more than `most_edges`. With
  /// `keeps_pins`, it also declines to move a pinned node.
  bool try_merge(std::size_t early, std::size_t late, bool keeps_pins = false) {
    ++searches_;
    std::vector<std::size_t> followers{early};
    std::size_t edges = 0;
    for (std::size_t i = 0; i < followers.size(); ++i) {
      if (keeps_pins && nodes_[followers[i]].is_pinned) return false;
      const std::vector<std::size_t>& readers = nodes_[followers[i]].readers;
      if (edges += readers.size(); edges > most_edges) return false;
      for (const std::size_t member : readers) {
        const std::size_t reader = leader(member);
        if (reader == late && i > 0) return false;
        if (reader != early && precedes(reader, late) && std::exchange(nodes_[reader].seen, searches_) != searches_)
          followers.push_back(reader);
      }
    }
    for (const std::size_t node : followers) by_label_.erase(nodes_[node].label);
    std::erase(followers, early);
    std::ranges::sort(followers, [this](std::size_t a, std::size_t b) { return precedes(a, b); });
    insert_after(late, std::move(followers));
    nodes_[early].leader = late;
    for (const std::size_t reader : std::exchange(nodes_[early].readers, {})) nodes_[late].readers.push_back(reader);
    return true;
  }

  /// The nodes that are left, in topological order.
  [[nodiscard]] std::vector<std::size_t> leaders() const {
    std::vector<std::size_t> order;
    for (const auto& [label, node] : by_label_) order.push_back(node);
    return order;
  }

 private:
  static constexpr std::size_t most_edges = 4096;
  static constexpr std::uint64_t spacing = std::uint64_t{1} << 30;

  struct Entry {
    std::size_t leader = 0;
    /// Labels rise along the order, with gaps.
    std::uint64_t label = 0;
    bool is_pinned = false;
    std::vector<std::size_t> readers{};
    /// The latest search that reached it.
    std::size_t seen = 0;
  };

  /// Where the gap is too narrow, the nodes beyond it are spread out too (Dietz and Sleator's order maintenance).
  void insert_after(std::size_t node, std::vector<std::size_t> moved) {
    std::uint64_t label = nodes_[node].label;
    auto next = by_label_.upper_bound(label);
    const auto step = [&] { return next == by_label_.end() ? spacing : (next->first - label) / (moved.size() + 1); };
    for (; step() <= moved.size() && next != by_label_.end(); next = by_label_.erase(next))
      moved.push_back(next->second);
    for (const std::uint64_t gap = step(); const std::size_t each : moved)
      by_label_.emplace_hint(next, nodes_[each].label = label += gap, each);
  }

  std::vector<Entry> nodes_;
  std::map<std::uint64_t, std::size_t> by_label_;
  std::size_t searches_ = 0;
};

}  // namespace tsched::detail

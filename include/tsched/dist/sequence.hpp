#pragma once

// The order of one half's transfers, which is the same on every rank because it follows from the graph alone.

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "tsched/dist/reading.hpp"
#include "tsched/dist/transfers.hpp"
#include "tsched/ops/arithmetic.hpp"

namespace tsched::detail::dist {

/// Copies a graph's nodes in any order that a caller chooses. Transfers of one kind are merged into buckets.
class Reordering {
 public:
  using Bucket = std::vector<std::size_t>;

  Reordering(const Graph& graph, std::int64_t bucket_bytes)
      : nodes_(nodes(graph)),
        graph_(empty_like(graph)),
        done_(nodes_.size()),
        inputs_(nodes_.size()),
        prefetches_(nodes_.size()) {
    std::map<std::uint32_t, std::size_t> producer;
    std::vector<bool> is_given(nodes_.size());
    std::int64_t total = 0;
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      for (const Value& x : nodes_[i].inputs) inputs_[i].push_back(producer.at(x.id()));
      for (const Value& x : nodes_[i].results) producer[x.id()] = i;
      const bool follows_given =
          !inputs_[i].empty() && std::ranges::all_of(inputs_[i], [&](std::size_t k) -> bool { return is_given[k]; });
      prefetches_[i] = follows_given && (kind(i) == "all-gather" || kind(i) == "reload");
      is_given[i] = is_source(i) || prefetches_[i] || (follows_given && is_cast(nodes_[i]));
      total += kind(i).empty() ? 0 : bytes(i);
    }
    // A small model still gets several buckets, or nothing would overlap.
    bucket_bytes_ = std::clamp(total / 16, std::min(bucket_bytes, 1_MiB), bucket_bytes);
  }

  [[nodiscard]] std::size_t size() const { return nodes_.size(); }
  [[nodiscard]] const NodeView& node(std::size_t i) const { return nodes_[i]; }
  [[nodiscard]] const std::vector<std::size_t>& inputs(std::size_t i) const { return inputs_[i]; }
  [[nodiscard]] bool is_done(std::size_t i) const { return done_[i]; }
  [[nodiscard]] bool is_source(std::size_t i) const { return dist::is_source(nodes_[i]); }

  /// The name of a transfer that is not ordered yet, or nothing.
  [[nodiscard]] std::string_view kind(std::size_t i) const {
    const OpView& op = nodes_[i].op;
    return (op.as<Collect>() != nullptr || op.as<Move>() != nullptr) && !op.has_side_effect() ? op.name() : "";
  }

  /// Whether the node is a prefetch: a gather or a reload that needs none of this half's work, so it can start at any
  /// time.
  [[nodiscard]] bool prefetches(std::size_t i) const { return prefetches_[i]; }

  /// Whether a bucket can take one more.
  [[nodiscard]] bool fits(const Bucket& bucket, std::size_t next) const {
    std::int64_t total = bytes(next);
    for (const std::size_t i : bucket) total += bytes(i);
    // A copy costs less to start than a collective, and nothing overlaps the last bucket.
    const std::int64_t most = nodes_[next].op.as<Move>() != nullptr ? bucket_bytes_ / 2 : bucket_bytes_;
    return bucket.empty() || (bucket.size() < 48 && total <= most);
  }

  [[nodiscard]] bool is_full(const Bucket& bucket) const { return !fits(bucket, bucket.back()); }

  void copy(std::size_t i) { note(i, nodes_[i].repeat(graph_, operands({i}))); }

  /// Adds a bucket as one op. It has a side effect, so the planner keeps the order of the transfers of its kind.
  void merge(const Bucket& bucket) {
    std::int64_t total = 0;
    for (const std::size_t i : bucket) total += bytes(i);
    const NodeView& first = nodes_[bucket[0]];
    const auto* collective = first.op.as<Collect>();
    const Inheriting inheriting(data_of(graph_),
                                {.site = first.site, .op = first.op.name(), .phase = origin_of(first).phase});
    const Values results =
        collective != nullptr
            ? tsched::apply(graph_, collective->ordered(total, bucket.size()), operands(bucket))
            : tsched::apply(graph_, first.op.as<Move>()->ordered(total, bucket.size()), operands(bucket));
    for (std::size_t k = 0; k < bucket.size(); ++k) note(bucket[k], {results[k]});
  }

  /// Calls `add` for a node and all that it still lacks, inputs first.
  template <std::invocable<std::size_t> Add>
  void with_inputs(std::size_t root, Add add) const {
    for (std::vector<std::size_t> pending{root}; !pending.empty();) {
      const std::size_t i = pending.back();
      const auto missing = std::ranges::find_if(inputs_[i], [&](std::size_t k) { return !done_[k]; });
      if (missing != inputs_[i].end()) {
        pending.push_back(*missing);
        continue;
      }
      pending.pop_back();
      if (!done_[i]) add(i);
    }
  }

  [[nodiscard]] Graph finish() && { return std::move(graph_); }

 private:
  [[nodiscard]] std::int64_t bytes(std::size_t i) const {
    const auto* collective = nodes_[i].op.as<Collect>();
    return collective != nullptr ? collective->whole_bytes(nodes_[i].inputs[0].type())
                                 : nodes_[i].inputs[0].type().bytes();
  }

  [[nodiscard]] Values operands(const Bucket& bucket) const {
    Values all;
    for (const std::size_t i : bucket) {
      for (const Value& x : nodes_[i].inputs) all.push_back(copies_.at(x.id()));
    }
    return all;
  }

  void note(std::size_t i, const Values& results) {
    for (std::size_t k = 0; k < results.size(); ++k) copies_[nodes_[i].results[k].id()] = results[k];
    done_[i] = true;
  }

  std::vector<NodeView> nodes_;
  Graph graph_;
  std::vector<bool> done_;
  std::vector<std::vector<std::size_t>> inputs_;
  std::vector<bool> prefetches_;
  std::int64_t bucket_bytes_ = 0;
  std::map<std::uint32_t, Value> copies_;
};

/// Moves reductions, offloads and the update as early as their inputs allow, a bucket at a time. Prefetches, and nodes
/// that only the moved ones need, go just before their first reader.
class EarlyPushes {
 public:
  EarlyPushes(const Graph& half, std::int64_t bucket_bytes)
      : order_(half, bucket_bytes), floats_(order_.size()), waiting_(order_.size()), readers_(order_.size()) {
    std::vector<bool> anchored(order_.size());
    for (std::size_t i = 0; i < order_.size(); ++i) {
      const NodeView& node = order_.node(i);
      const bool keeps_place = order_.is_source(i) || node.op.has_side_effect() || node.op.as<op::Save>() != nullptr;
      const auto is_lazy = [&](std::size_t k) { return !anchored[k]; };
      const bool is_view_of_prefetch = node.op.is_view() && is_lazy(order_.inputs(i)[0]);
      floats_[i] = !keeps_place && (node.update || !order_.kind(i).empty() || is_view_of_prefetch ||
                                    (is_cast(node) && is_lazy(order_.inputs(i)[0])));
      for (const std::size_t input : order_.inputs(i)) {
        if (!anchored[input]) continue;
        ++waiting_[i];
        readers_[input].push_back(i);
      }
      anchored[i] = !order_.is_source(i) && (!floats_[i] || waiting_[i] > 0);
    }
  }

  [[nodiscard]] Graph run() && {
    for (std::size_t i = 0; i < order_.size(); ++i) {
      if (order_.is_source(i)) order_.copy(i);
    }
    for (std::size_t i = 0; i < order_.size(); ++i) {
      if (!floats_[i]) demand(i);
    }
    for (std::size_t i = 0; i < order_.size(); ++i) demand(i);
    return std::move(order_).finish();
  }

 private:
  [[nodiscard]] bool pushes(std::size_t i) const { return !order_.kind(i).empty() && !order_.prefetches(i); }

  void demand(std::size_t root) {
    supply(root);
    while (!ready_.empty()) {
      const std::size_t i = ready_.extract(ready_.begin()).value();
      if (!pushes(i)) {
        supply(i);
      } else if (!order_.is_done(i)) {
        for (const std::size_t input : order_.inputs(i)) supply(input);
        if (enqueue(i); order_.is_full(buckets_[order_.kind(i)])) send(order_.kind(i));
      }
    }
  }

  void supply(std::size_t root) {
    order_.with_inputs(root, [&](std::size_t i) {
      if (!pushes(i)) {
        order_.copy(i);
        return release(i);
      }
      enqueue(i);
      send(order_.kind(i));
    });
  }

  void enqueue(std::size_t i) {
    Reordering::Bucket& bucket = buckets_[order_.kind(i)];
    if (std::ranges::count(bucket, i) > 0) return;
    if (!order_.fits(bucket, i)) send(order_.kind(i));
    bucket.push_back(i);
  }

  void send(std::string_view kind) {
    const Reordering::Bucket bucket = std::exchange(buckets_[kind], {});
    order_.merge(bucket);
    for (const std::size_t i : bucket) release(i);
  }

  void release(std::size_t i) {
    for (const std::size_t reader : readers_[i]) {
      if (--waiting_[reader] == 0 && floats_[reader]) ready_.insert(reader);
    }
  }

  Reordering order_;
  std::vector<bool> floats_;
  /// For each node, how many of its inputs this half has still to compute.
  std::vector<int> waiting_;
  std::vector<std::vector<std::size_t>> readers_;
  /// In the graph's order, which finishes one tensor's update before it starts the next.
  std::set<std::size_t> ready_;
  std::map<std::string_view, Reordering::Bucket> buckets_;
};

/// Merges the prefetches of one kind into buckets, and starts each when the one before is first needed. The planner
/// starts it earlier still, where memory allows.
[[nodiscard]] inline Graph prefetch(const Graph& half, std::string_view kind, std::int64_t bucket_bytes) {
  Reordering order(half, bucket_bytes);
  std::vector<Reordering::Bucket> buckets;
  std::map<std::size_t, std::size_t> bucket_of;
  for (std::size_t i = 0; i < order.size(); ++i) {
    if (order.kind(i) != kind) continue;
    if (buckets.empty() || !order.fits(buckets.back(), i)) buckets.emplace_back();
    buckets.back().push_back(i);
    bucket_of[i] = buckets.size() - 1;
  }
  const auto copy = [&](std::size_t i) { order.copy(i); };
  for (std::size_t i = 0, started = 0; i < order.size(); ++i) {
    for (; bucket_of.contains(i) && started < std::min(bucket_of[i] + 2, buckets.size()); ++started) {
      for (const std::size_t member : buckets[started]) order.with_inputs(order.inputs(member)[0], copy);
      order.merge(buckets[started]);
    }
    if (!order.is_done(i)) order.copy(i);
  }
  return std::move(order).finish();
}

[[nodiscard]] inline Graph sequence_transfers(const Graph& half, std::int64_t bucket_bytes) {
  return prefetch(prefetch(EarlyPushes(half, bucket_bytes).run(), "all-gather", bucket_bytes), "reload", bucket_bytes);
}

}  // namespace tsched::detail::dist

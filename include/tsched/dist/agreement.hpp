#pragma once

// Ranks that planned from different figures could differ in their collectives, so they share every figure first.

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>
#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/core/distribution.hpp"
#include "tsched/core/hash.hpp"
#include "tsched/dist/transfers.hpp"
#include "tsched/extend/transform.hpp"
#include "tsched/ops/broadcast.hpp"

namespace tsched::detail::dist {

class Agreement {
 public:
  Agreement() = default;
  Agreement(Ranks ranks, std::shared_ptr<Queue> queue) : ranks_(std::move(ranks)), queue_(std::move(queue)) {}

  /// An error on every rank, unless all give the same fingerprint.
  void require_same(std::string_view what, std::uint64_t fingerprint) const {
    const std::vector<std::uint64_t> all = exchange(std::vector{mix(hash_text(what), fingerprint)});
    std::vector<std::size_t> others;
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      if (all[rank] != all[0]) others.push_back(rank);
    }
    if (!others.empty()) fail("the ranks disagree: rank ", join(others), " and rank 0 have different ", what);
  }

  /// Each figure's largest over the ranks.
  [[nodiscard]] std::vector<double> largest(std::vector<double> mine) const {
    require_same("steps of compiling", mine.size());
    const std::vector<double> all = exchange(mine);
    for (std::size_t i = 0; i < all.size(); ++i) mine[i % mine.size()] = std::max(mine[i % mine.size()], all[i]);
    return mine;
  }

  void settle(std::vector<KernelChoice>& choices) const {
    std::vector<double> figures;
    for (const KernelChoice& choice : choices)
      figures.insert(figures.end(), {choice.microseconds, choice.share, static_cast<double>(choice.workspace)});
    figures = largest(std::move(figures));
    for (std::size_t i = 0; i < choices.size(); ++i) {
      choices[i].microseconds = figures[3 * i];
      choices[i].share = figures[3 * i + 1];
      choices[i].workspace = static_cast<std::int64_t>(figures[3 * i + 2]);
    }
  }

 private:
  template <class T>
    requires std::is_arithmetic_v<T>
  [[nodiscard]] std::vector<T> exchange(const std::vector<T>& mine) const {
    if (!ranks_ || mine.empty()) return mine;
    queue_->wait();  // The collectives of earlier runs come first.
    const std::vector<std::byte> bytes = ranks_->exchange(std::as_bytes(std::span(mine)));
    std::vector<T> all(bytes.size() / sizeof(T));
    std::memcpy(all.data(), bytes.data(), bytes.size());
    return all;
  }

  Ranks ranks_;
  std::shared_ptr<Queue> queue_;
};

/// Of its ops, their types and their connections, bodies included. The lines that they were written on may differ.
[[nodiscard]] inline std::uint64_t fingerprint(const Graph& graph) {
  std::uint64_t hash = 0;
  for (const NodeView& node : nodes(graph)) {
    hash = hash_text(node.op.name(), hash);
    if (node.op.as<ReadState>() != nullptr && node.op.as<ReadState>()->role != Role::fault)
      hash = hash_text(node.key, hash);
    if (const auto* number = node.op.as<Fill>()) hash = mix(hash, std::bit_cast<std::uint64_t>(number->value));
    if (const auto* control = node.op.as<Control>()) {
      for (const Body& body : control->bodies) hash = mix(hash, fingerprint(*body));
    }
    for (const Value& x : node.inputs) hash = mix(hash, x.id());
    for (const Value& x : node.results) hash = hash_text(to_string(x.type()), hash);
  }
  return hash;
}

/// Of the collectives in the order of their launches.
[[nodiscard]] inline std::uint64_t fingerprint(const Plan& plan) {
  std::uint64_t hash = 0;
  for (const algo::Step& step : plan.schedule.steps) {
    const Kernel& kernel = plan.kernels[step.task];
    if (!kernel.op || kernel.op->as<Collect>() == nullptr) continue;
    hash = hash_text(cat(kernel.op->name(), join(kernel.signature().inputs)), hash);
  }
  return hash;
}

/// Fits a latency and a rate to the slowest rank's times for a small and a large transfer. `send` starts one of so many
/// bytes, which takes `hops` steps.
template <std::invocable<std::int64_t> Send>
[[nodiscard]] Link measure_link(Queue& queue, const Agreement& agreement, std::int64_t large, int hops, Send send) {
  constexpr std::int64_t small = 256;
  std::vector<double> times;
  for (const std::int64_t bytes : {small, large}) {
    double& best = times.emplace_back(HUGE_VAL);
    for (int round = 0; round < 5; ++round) {
      const auto start = std::chrono::steady_clock::now();
      send(bytes);
      queue.wait();
      best = std::min(
          best, std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / hops);
    }
  }
  times = agreement.largest(times);
  return {times[0], static_cast<double>(large - small) / std::max(times[1] - times[0], 1.0)};
}

inline void measure_links(Queue& queue, const Agreement& agreement, Sharding& sharding, Offload& offload) {
  constexpr std::int64_t bytes = 32_MiB;
  const int ranks = sharding.ranks ? sharding.ranks->size() : 1;
  if (ranks == 1 && !offload.any()) return;
  const Memory scratch = queue.allocate(2 * bytes);
  const auto gather = [&](std::int64_t part) {
    const Message message{{scratch.get() + bytes, static_cast<std::size_t>(part)},
                          {scratch.get(), static_cast<std::size_t>(part * ranks)}};
    sharding.ranks->run(Collective::all_gather, {&message, 1}, queue.cuda_stream());
  };
  if (ranks > 1) sharding.link = measure_link(queue, agreement, bytes / ranks / 16 * 16, ranks - 1, gather);
  if (!offload.any()) return;
  const Memory pinned = queue.allocate_on_host(bytes);
  offload.link = measure_link(queue, agreement, bytes, 1,
                              [&](std::int64_t count) { queue.copy(pinned.get(), scratch.get(), count); });
}

}  // namespace tsched::detail::dist

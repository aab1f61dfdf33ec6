#pragma once

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>
#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/core/distribution.hpp"
#include "tsched/core/hash.hpp"
#include "tsched/dist/agreement.hpp"
#include "tsched/dist/transfers.hpp"
#include "tsched/extend/transform.hpp"
#include "tsched/ops/broadcast.hpp"

namespace tsched::detail::dist {

TSCHED_API std::uint64_t fingerprint(const Graph& graph) {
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

TSCHED_API std::uint64_t fingerprint(const Plan& plan) {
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

TSCHED_API void measure_links(Queue& queue, const Agreement& agreement, Sharding& sharding, Offload& offload) {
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

#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tsched/dist/cut_slots.hpp"
#include "tsched/dist/own_draws.hpp"
#include "tsched/dist/passes.hpp"
#include "tsched/dist/regather.hpp"
#include "tsched/dist/sequence.hpp"
#include "tsched/dist/shard_state.hpp"
#include "tsched/extend/pass.hpp"

namespace tsched::detail::dist {

TSCHED_API std::vector<Pass> passes(const Sharding& sharding, Link host_link, const Choices& choices) {
  using On = Pass::On;
  const int rank = sharding.ranks ? sharding.ranks->rank() : 0;
  const auto keys = std::make_shared<std::set<std::string>>();
  const auto sequence = [bytes = sharding.bucket_bytes](const Graph& half) { return sequence_transfers(half, bytes); };
  return {
      {"own draws", On::source, [=](const Graph& g) { return own_draws(g, rank); }},
      {"place state", On::source,
       [=](const Graph& g) { return StateSharding(g, sharding, host_link, choices.on_host, choices.sums).run(); }},
      // Pieces are an eighth of a bucket, so that a bucket holds a piece of each of several slots.
      {"cut slots", On::source, [=](const Graph& g) { return SlotCutting(g, sharding.bucket_bytes / 8).run(); }},
      {"narrow gathers", On::joint, narrow_gathers},
      {"bring again", On::joint, [=](const Graph& g) { return bring_again(g, choices.spare_bytes); }},
      {"offload saved", On::forward,
       [=](const Graph& g) { return offload_saved(g, choices.offloaded_share, host_link, keys); }},
      {"order forward transfers", On::forward, sequence},
      {"reload saved", On::backward, [=](const Graph& g) { return reload_saved(g, host_link, keys); }},
      {"order backward transfers", On::backward, sequence},
  };
}

}  // namespace tsched::detail::dist

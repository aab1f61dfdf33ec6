#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tsched/extend/transform.hpp"
#include "tsched/ops/ranks.hpp"
#include "tsched/runtime/membership.hpp"
#include "tsched/runtime/options.hpp"
#include "tsched/runtime/sharing.hpp"

namespace tsched::detail {

/// Two optimizers of one name share a rate and a step count, so they must be the same optimizer.
inline void check_same_optimizer(const Recipe& added, const Recipe& known, float rate_now) {
  const char* difference = nullptr;
  const auto rate = static_cast<float>(added.rate);
  if (added.method != known.method) {
    difference = "is of another type";
  } else if (rate != rate_now && (rate != static_cast<float>(known.rate) || !added.shares_a_parameter(known))) {
    difference = "has another rate";
  } else if (!added.agrees_on_group_rates(known)) {
    difference = "has another rate for a group";
  } else if (!added.has_same_schedule(known)) {
    difference = "has another schedule";
  } else if ((added.counts_runs || known.counts_runs) && !added.shares_a_parameter(known)) {
    difference = "trains other parameters";
  } else {
    return;
  }
  fail("minimize at ", added.site, ": the optimizer ", difference, " than that at ", known.site,
       ", whose rate and step count it would share. Give it a `name` to start it afresh; to change a rate, use "
       "Program::set");
}

TSCHED_API void check_sharing(const Graph& graph, const Options& options) {
  const StateStore& store = store_of(*options.state);
  for (const ReadState* read : states_in(graph)) {
    for (const std::shared_ptr<const Recipe>& known : store.optimizers) {
      if (read->recipe && known->name == read->recipe->name)
        check_same_optimizer(*read->recipe, *known, store.read(read->key).values<float>()[0]);
    }
    if (read->key != seed_key || !options.seed.is_given() || !store.seed || *store.seed == options.seed) continue;
    const auto now = store.entries.contains(read->key)
                         ? static_cast<std::uint64_t>(store.read(read->key).values<std::int64_t>()[0])
                         : *store.seed;
    if (now != options.seed) {
      fail("the seed is ", std::uint64_t{options.seed}, ", but the shared state's random ops have the seed ", now,
           "; leave it out, and call State::reseed to change theirs");
    }
  }
}

TSCHED_API Graph with_own_slots(const Graph& graph, const StateStore& store) {
  std::map<std::string, std::string> renamed;
  for (const ReadState* read : states_in(graph)) {
    if (!read->recipe) continue;
    for (const std::string& slot : read->recipe->slots) {
      const auto first =
          std::ranges::find_if(store.optimizers, [&](const auto& known) { return known->slots.contains(slot); });
      if (first != store.optimizers.end() && (*first)->name != read->recipe->name)
        renamed[slot] = std::string(slot).insert(slot.find('.', optimizer_prefix.size()), "_" + read->recipe->name);
    }
  }
  if (renamed.empty()) return functionalize(graph);
  const auto own = [&](const std::string& key) { return renamed.contains(key) ? renamed[key] : key; };
  return transform(functionalize(graph), [&](const NodeView& node, const Call& call) -> std::optional<Values> {
    if (const auto* mark = node.op.as<Accumulated>())
      return with_op(node, Accumulated{mark->over, own(mark->slot)}).repeat(call);
    if (!renamed.contains(node.key)) return std::nullopt;
    if (node.op.as<WriteState>() != nullptr) return with_op(node, WriteState{own(node.key)}).repeat(call);
    if (node.op.as<ReadState>() == nullptr) return std::nullopt;
    ReadState read = *node.op.as<ReadState>();
    read.stand_in = read.stand_in.value_or(StandIn{node.key});  // Format 1 had one slot for both.
    read.key = own(node.key);
    return with_op(node, read).repeat(call);
  });
}

}  // namespace tsched::detail

#pragma once

// What a program must have in common with the others on its state.

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tsched/extend/transform.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/ranks.hpp"
#include "tsched/runtime/options.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

[[nodiscard]] inline std::vector<const ReadState*> states_in(const Graph& graph) {
  std::vector<const ReadState*> found;
  for (const Node& node : data_of(graph).nodes) {
    if (const auto* read = node.op.as<ReadState>()) found.push_back(read);
  }
  return found;
}

/// Two optimizers of one name share a rate and a step count, so they must be the same optimizer.
inline void check_same_optimizer(const Recipe& added, const Recipe& known, float rate_now) {
  const char* difference = nullptr;
  const auto rate = static_cast<float>(added.rate);
  if (added.method != known.method) {
    difference = "is of another type";
  } else if (rate != static_cast<float>(known.rate) && rate != rate_now) {
    difference = "has another rate";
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

inline void check_sharing(const Graph& graph, const Options& options) {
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

/// A copy of the graph whose optimizers use no slot that one of another name has. Theirs get their name after the kind.
[[nodiscard]] inline Graph with_own_slots(const Graph& graph, const StateStore& store) {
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

/// A program's place among those that share its state.
class Membership {
 public:
  /// The graph's state has been declared.
  Membership(const Graph& graph, StateStore& store) : store_(&store) {
    const GraphData& data = data_of(graph);
    const bool trains = std::ranges::any_of(data.nodes, [&](const Node& node) {
      const auto* write = node.op.as<WriteState>();
      if (write != nullptr) return role_of(write->key) == Role::parameter;
      const auto* by = node.op.as<Gradient>() != nullptr ? data.producer(node.inputs[1]).op.as<ReadState>() : nullptr;
      return by != nullptr && by->role == Role::parameter;
    });
    store.has_model |= trains;

    std::set<std::string> layers;
    for (const Node& node : data.nodes) {
      const auto* read = node.op.as<ReadState>();
      if (read == nullptr || read->role != Role::parameter || trains || is_claimed(read->key)) continue;
      unclaimed_.emplace_back(read->key, node.origin.site);
      layers.insert(layer_of(read->key));
    }
    layers.erase("");
    for (const ReadState* read : states_in(graph)) {
      const auto entry = store.entries.find(read->key);
      if (entry == store.entries.end()) continue;
      // A layer's running statistics go with its weights.
      entry->second.is_claimed |= trains;
      entry->second.needs_value |= read->role == Role::parameter || layers.contains(layer_of(read->key));
      const auto is_it = [&](const auto& known) {
        return known->name == read->recipe->name && known->parameters == read->recipe->parameters &&
               known->slots == read->recipe->slots;
      };
      if (read->recipe && std::ranges::none_of(store.optimizers, is_it)) store.optimizers.push_back(read->recipe);
    }
  }

  /// Before a run: a state that has a model must have all of this program's.
  void check_parameters() {
    std::erase_if(unclaimed_, [&](const auto& parameter) { return store_->has_model && is_claimed(parameter.first); });
    if (!store_->has_model || unclaimed_.empty()) return;
    const auto& [key, site] = unclaimed_[0];
    const std::string near = nearest_to(key);
    fail("the parameter '", key, "' at ", site,
         " has only its first values: no program trains it, and it has not been ", "loaded or set",
         near.empty() ? "" : cat(". Did you mean '", near, "'?"));
  }

 private:
  [[nodiscard]] static std::string layer_of(const std::string& key) { return key.substr(0, key.rfind('.') + 1); }

  [[nodiscard]] Role role_of(const std::string& key) const {
    const auto found = store_->entries.find(key);
    return found == store_->entries.end() ? Role::buffer : found->second.role;
  }

  [[nodiscard]] bool is_claimed(const std::string& key) const {
    return !store_->entries.contains(key) || store_->at(key).is_claimed;
  }

  [[nodiscard]] static std::size_t edit_distance(const std::string& a, const std::string& b) {
    std::vector<std::size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : a) {
      std::size_t diagonal = row[0]++;
      for (std::size_t j = 1; j < row.size(); ++j)
        diagonal =
            std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1] ? 1 : 0)}));
    }
    return row.back();
  }

  /// The model's parameter of the most similar name. One of the same type wins a tie.
  [[nodiscard]] std::string nearest_to(const std::string& key) const {
    std::string best;
    std::size_t least = SIZE_MAX;
    for (const auto& [name, entry] : store_->entries) {
      if (entry.role != Role::parameter || !entry.is_claimed) continue;
      const std::size_t distance = 2 * edit_distance(key, name) + (entry.type != store_->at(key).type ? 1 : 0);
      if (distance < least) std::tie(best, least) = std::pair(name, distance);
    }
    return best;
  }

  StateStore* store_;
  std::vector<std::pair<std::string, Site>> unclaimed_;
};

}  // namespace tsched::detail

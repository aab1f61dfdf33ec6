#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tsched/ops/gradient.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

[[nodiscard]] inline std::vector<const ReadState*> states_in(const Graph& graph) {
  std::vector<const ReadState*> found;
  for (const Node& node : data_of(graph).nodes) {
    if (const auto* read = node.op.as<ReadState>()) found.push_back(read);
  }
  return found;
}

/// Registers a program with its state, and checks that its parameters are those of the state's model.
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

  /// Before a run: if any program trains the state, each parameter of this one must be trained, loaded or set.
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

#pragma once

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <numeric>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tsched/graph/no_elements.hpp"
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
    const std::set<std::string> trained = trained_in(graph);
    // The first program that trains defines the model, frozen layers and all.
    const bool defines_model = !trained.empty() && !std::exchange(store.has_model, true);
    std::set<std::string> layers;
    for (const Node& node : data_of(graph).nodes) {
      if (const auto* write = node.op.as<WriteState>()) note_assigned(write->key);
      if (const auto* empty = node.op.as<NoElements>()) note_empty(*empty, data_of(graph).type(node.results[0]));
      const auto* read = node.op.as<ReadState>();
      if (read == nullptr || !store.entries.contains(read->key)) continue;
      if (read->recipe) add_optimizer(read->recipe);
      StateStore::Entry& entry = store.entries.at(read->key);
      if (entry.pending || entry.follows_parameter) unready_.emplace(read->key, false);
      entry.is_claimed |= defines_model || trained.contains(read->key);
      if (read->role == Role::buffer && data_of(graph).mode == Mode::evaluation)
        variables_[read->key] = node.origin.site;
      if (read->role != Role::parameter || entry.is_claimed) continue;
      entry.needs_value = true;
      unclaimed_.emplace_back(read->key, node.origin.site);
      layers.insert(layer_of(read->key));
    }
    for (const auto& overwrite : data_of(graph).overwritten) {
      if (const auto* read = data_of(graph).producer(overwrite.first).op.as<ReadState>()) note_assigned(read->key);
    }
    layers.erase("");
    // A layer's running statistics go with its weights.
    for (const ReadState* read : states_in(graph)) {
      if (read->role == Role::parameter || !layers.contains(layer_of(read->key))) continue;
      statistics_.emplace_back(&store.entries.at(read->key))->needs_value = true;
    }
  }

  void before_run() {
    started_.clear();
    check_parameters();
    check_variables();
    initialize();
    for (const std::shared_ptr<const Recipe>& recipe : accumulating_) check_accumulation(recipe);
  }

  /// The call was refused, so the averages that it would have started follow their parameters again.
  void cancel_run() {
    for (const std::string& key : std::exchange(started_, {})) {
      store_->entries.at(key).follows_parameter = true;
      unready_[key] = true;
    }
  }

 private:
  [[nodiscard]] static std::string layer_of(const std::string& key) { return key.substr(0, key.rfind('.') + 1); }

  /// The parameters that it assigns to, or in training mode takes a gradient by.
  [[nodiscard]] static std::set<std::string> trained_in(const Graph& graph) {
    const GraphData& data = data_of(graph);
    std::set<std::string> parameters;
    std::set<std::string> trained;
    for (const Node& node : data.nodes) {
      const auto* read = node.op.as<ReadState>();
      if (read != nullptr && read->role == Role::parameter) parameters.insert(read->key);
      const auto* write = node.op.as<WriteState>();
      if (write != nullptr && parameters.contains(write->key)) trained.insert(write->key);
      const auto* by = node.op.as<Gradient>() != nullptr ? data.producer(node.inputs[1]).op.as<ReadState>() : nullptr;
      if (by != nullptr && by->role == Role::parameter && data.mode == Mode::training) trained.insert(by->key);
    }
    return trained;
  }

  void note_empty(const NoElements& empty, const TensorType& type) {
    for (const std::string& key : empty.keys) store_->empty_weights[key] = Array(type.dtype, type.sizes());
  }

  void note_assigned(const std::string& key) {
    const auto entry = store_->entries.find(key);
    if (entry == store_->entries.end()) return;
    entry->second.is_assigned = true;
    if (entry->second.follows_parameter) unready_[key] = true;
  }

  /// An average starts from its parameter as that is just before the first run that updates the average.
  void initialize() {
    for (auto next = unready_.begin(); next != unready_.end();) {
      StateStore::Entry& entry = store_->entries.at(next->first);
      // Other programs' runs may have changed the parameter unnoted.
      if (next->second && entry.follows_parameter) {
        store_->entries.at(entry.average_of).changed = ++store_->clock;
        started_.push_back(next->first);
      }
      store_->initialize(next->first);
      entry.awaits_update |= entry.follows_parameter && next->second;
      entry.follows_parameter = entry.follows_parameter && !next->second;
      next = entry.follows_parameter ? std::next(next) : unready_.erase(next);
    }
  }

  void add_optimizer(const std::shared_ptr<const Recipe>& recipe) {
    const auto is_it = [&](const std::shared_ptr<const Recipe>& known) {
      return known->name == recipe->name && known->parameters == recipe->parameters && known->slots == recipe->slots &&
             known->group_rates == recipe->group_rates;
    };
    const auto found = std::ranges::find_if(store_->optimizers, is_it);
    const auto& known = found != store_->optimizers.end() ? *found : store_->optimizers.emplace_back(recipe);
    if (recipe->accumulates) accumulating_.push_back(known);
  }

  /// In a state that has a model, each parameter of this program must be trained, loaded or set.
  void check_parameters() {
    if (!store_->has_model) return;
    std::erase_if(unclaimed_, [&](const auto& parameter) { return store_->at(parameter.first).is_claimed; });
    if (unclaimed_.empty()) {
      for (StateStore::Entry* entry : std::exchange(statistics_, {})) entry->is_claimed = true;
      return;
    }
    const auto& [key, site] = unclaimed_[0];
    const std::string near = nearest_to(key);
    fail("the parameter '", key, "' at ", site,
         " has only its first values: no program trains it, and it has not been loaded or set",
         near.empty() ? "" : cat(". Did you mean '", near, "'?"));
  }

  /// A variable that only has its first values may be a setting. But if a letter or two tell it from one that another
  /// program keeps up, and that this one does not read, it is misspelt.
  void check_variables() {
    constexpr std::size_t most_typos = 2;
    for (const auto& [key, site] : variables_) {
      const StateStore::Entry& own = store_->at(key);
      if (own.is_claimed || own.is_assigned) continue;
      for (const auto& [name, other] : store_->entries) {
        if (other.role != Role::buffer || !other.is_assigned || other.type != own.type || variables_.contains(name))
          continue;
        if (edit_distance(key, name) > std::min(most_typos, key.size() / 3)) continue;
        fail("the variable '", key, "' at ", site,
             " has only its first values: no program assigns to it, and it has not ",
             "been loaded or set. Did you mean '", name, "'?");
      }
    }
    variables_.clear();
  }

  /// The run that ends an accumulation updates only its own program's parameters.
  void check_accumulation(const std::shared_ptr<const Recipe>& recipe) const {
    std::shared_ptr<const Recipe>& last = store_->last_accumulating[recipe->name];
    if (last && last != recipe && last->parameters != recipe->parameters &&
        store_->read(optimizer_key(recipe->name, "accumulated")).values<std::int64_t>()[0] > 0) {
      fail("minimize at ", recipe->site, ": the optimizer at ", last->site,
           ", which trains other parameters, is in the middle of an accumulation. Finish that, or give each a `name`");
    }
    last = recipe;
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
  /// Those of an evaluation graph, until they have been checked.
  std::map<std::string, Site> variables_;
  std::vector<StateStore::Entry*> statistics_;
  /// The tensors that may still lack their first values, and whether each is an average that this program updates.
  std::map<std::string, bool> unready_;
  /// The averages that the latest call started.
  std::vector<std::string> started_;
  std::vector<std::shared_ptr<const Recipe>> accumulating_;
};

}  // namespace tsched::detail

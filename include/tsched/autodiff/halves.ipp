#pragma once

#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "tsched/autodiff/halves.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/place.hpp"

namespace tsched::detail {

TSCHED_API Halves split_halves(const Graph& partitioned) {
  const GraphData& data = data_of(partitioned);
  const auto is_forward = [](const Node& node) { return node.origin.phase == Phase::forward; };
  Rebuild forward(partitioned);
  Rebuild backward(partitioned);
  std::set<ValueId> crossing;
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    if (is_forward(data.nodes[i])) {
      forward.keep(i);
      continue;
    }
    for (const ValueId input : data.nodes[i].inputs) {
      if (is_forward(data.producer(input))) crossing.insert(input);
    }
  }
  for (const ValueId id : crossing) {
    const Node& producer = data.producer(id);
    if (producer.op.as<ReadState>() != nullptr) {
      backward.keep(data.entries[id].node);
      continue;
    }
    const auto* input = producer.op.as<ReadInput>();
    const std::string key = input != nullptr ? input->key : cat(producer.origin.op, " #", id);
    const Inheriting saving(forward.to(), producer.origin);
    const Inheriting restoring(backward.to(), producer.origin);
    forward.to().add(op::Save{key}, {forward[id]}, {}, {});
    backward.map_value(id, emit(backward.graph(), op::Restore{key}, data.type(id)));
  }
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    if (!is_forward(data.nodes[i])) backward.keep(i);
  }
  return {std::move(forward).finish(), std::move(backward).finish()};
}

TSCHED_API std::vector<std::string> boundary_faults(const std::vector<Crossing>& given,
                                                    const std::vector<Crossing>& taken) {
  std::vector<std::string> faults;
  if (given.size() != taken.size())
    faults.push_back(cat("count: ", given.size(), " values are given for ", taken.size()));
  const auto first_places = [](const std::vector<Crossing>& list) {
    std::map<std::string_view, std::size_t> places;
    for (std::size_t i = 0; i < list.size(); ++i) places.emplace(list[i].key, i);
    return places;
  };
  const auto given_at = first_places(given);
  const auto taken_at = first_places(taken);
  std::size_t last = 0;
  for (std::size_t i = 0; i < taken.size(); ++i) {
    const auto& [key, type] = taken[i];
    if (!given_at.contains(key)) {
      faults.push_back(cat("'", key, "' is missing"));
      continue;
    }
    const std::size_t at = given_at.at(key);
    if (taken_at.at(key) != i) faults.push_back(cat("'", key, "' is taken twice"));
    if (at < std::exchange(last, at))
      faults.push_back(cat("order: '", key, "' is given as value ", at, " and taken as value ", i));
    if (given[at].type.shape != type.shape)
      faults.push_back(cat("shape: '", key, "' is ", given[at].type, ", not ", type));
    if (given[at].type.dtype != type.dtype)
      faults.push_back(cat("element type: '", key, "' is ", given[at].type.dtype, ", not ", type.dtype));
  }
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given_at.at(given[i].key) != i) faults.push_back(cat("'", given[i].key, "' is given twice"));
    if (!taken_at.contains(given[i].key)) faults.push_back(cat("'", given[i].key, "' is not taken"));
  }
  return faults;
}

TSCHED_API std::vector<std::string> boundary_faults(const Halves& halves) {
  std::vector<Crossing> given;
  std::vector<Crossing> taken;
  for (const Node& node : data_of(halves.forward).nodes) {
    if (const auto* save = node.op.as<op::Save>())
      given.push_back({save->key, data_of(halves.forward).type(node.inputs.at(0))});
  }
  for (const Node& node : data_of(halves.backward).nodes) {
    if (const auto* restore = node.op.as<op::Restore>())
      taken.push_back({restore->key, data_of(halves.backward).type(node.results.at(0))});
  }
  return boundary_faults(given, taken);
}

TSCHED_API Graph join_halves(const Halves& halves) {
  const auto in_phase = [](Origin origin, bool is_forward) {
    origin.phase = is_forward ? Phase::forward : std::max(origin.phase, Phase::backward);
    return origin;
  };
  std::map<std::string, Value> saved;
  Rebuild forward(halves.forward);
  for (std::size_t i = 0; const Node& node : data_of(halves.forward).nodes) {
    if (const auto* save = node.op.as<op::Save>()) {
      saved[save->key] = forward[node.inputs[0]];
    } else {
      forward.map(i, forward.copy(i, forward.inputs(i), in_phase(node.origin, true)));
    }
    ++i;
  }
  Rebuild both(halves.backward, std::move(forward).finish());
  for (std::size_t i = 0; const Node& node : data_of(halves.backward).nodes) {
    const auto* restore = node.op.as<op::Restore>();
    both.map(i, restore != nullptr ? Values{saved.at(restore->key)}
                                   : both.copy(i, both.inputs(i), in_phase(node.origin, false)));
    ++i;
  }
  return std::move(both).finish();
}

TSCHED_API Graph save_what_forward_overwrites(const Graph& joint) {
  const GraphData& data = data_of(joint);
  const std::vector<bool> seeded = seeded_nodes(data);
  std::set<std::pair<bool, std::string>> written;
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    if (seeded[i]) continue;
    if (const auto* state = data.nodes[i].op.as<WriteState>()) written.emplace(true, state->key);
    if (const auto* input = data.nodes[i].op.as<WriteInput>()) written.emplace(false, input->key);
  }
  Rebuild rebuild(joint);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    rebuild.keep(i);
    const Node& node = data.nodes[i];
    const auto* state = node.op.as<ReadState>();
    const auto* input = node.op.as<ReadInput>();
    if ((state != nullptr && written.contains({true, state->key})) ||
        (input != nullptr && written.contains({false, input->key}))) {
      rebuild.map(i, {place(rebuild[node.results[0]],
                            {.site = node.origin.site, .op = Place::name, .policy = Policy::must_save})});
    }
  }
  return std::move(rebuild).finish();
}

}  // namespace tsched::detail

#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <utility>

#include "tsched/state/adoption.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

TSCHED_API void StateStore::watch(const Ranks& ranks) {
  if (ranks == (roll_call ? roll_call->ranks() : nullptr)) return;
  if (roll_call) roll_call->settle();
  roll_call = ranks ? std::make_shared<RollCall>(ranks, *queue) : nullptr;
  queue->watch(roll_call);
}

TSCHED_API void StateStore::initialize(const std::string& name) const {
  auto& entry = const_cast<Entry&>(at(name));
  const auto fill = [&](const std::function<Array()>& values) {
    queue->beside_capture(
        [&] { queue->upload(entry.address, with_memory_to("initialize the state", values).bytes()); });
    entry.pending = nullptr;
  };
  if (!entry.follows_parameter) return entry.pending ? fill(entry.pending) : void();
  const Entry& parameter = at(entry.average_of);
  if (!entry.pending && parameter.changed <= entry.changed) return;
  fill([&] {
    Array own = held_by_this_rank(entry.average_of).cast(entry.held.dtype);
    return parameter.placement.part_of ? own : entry.held_part(std::move(own), rank());
  });
  entry.changed = parameter.changed;
}

TSCHED_API Array StateStore::read(const std::string& name) const {
  const Entry& entry = at(name);
  if (entry.placement.averaged) return mean_of(terms(name));
  Array own = held_by_this_rank(name);
  if (!entry.placement.part_of) return own;

  const std::vector<std::byte> all = sharding.ranks->exchange(own.bytes());
  Array whole(entry.type.dtype, entry.type.sizes());
  std::copy_n(all.begin(), whole.bytes().size(), whole.bytes().begin());
  return whole;
}

TSCHED_API std::vector<Array> StateStore::terms(const std::string& name) const {
  const Array own = held_by_this_rank(name);
  const std::vector<std::byte> all = sharding.ranks->exchange(own.bytes());
  std::vector<Array> result(sharding.ranks->size(), own);
  for (std::size_t rank = 0; rank < result.size(); ++rank)
    std::memcpy(result[rank].bytes().data(), &all[rank * own.bytes().size()], own.bytes().size());
  return result;
}

TSCHED_API void StateStore::write(const std::string& name, std::span<const std::byte> whole) {
  auto& entry = const_cast<Entry&>(at(name));
  const auto size = static_cast<std::size_t>(entry.held.bytes());
  const std::size_t first = std::min(entry.placement.part_of ? rank() * size : 0, whole.size());
  const std::span<const std::byte> own = whole.subspan(first, std::min(size, whole.size() - first));
  queue->upload(entry.address, own);
  if (own.size() < size) queue->upload(entry.address + own.size(), std::vector<std::byte>(size - own.size()));
  note_written(name, entry);
  restart_average(name);
}

TSCHED_API void StateStore::restart_average(const std::string& parameter) {
  const auto found = entries.find(average_key(parameter));
  if (found == entries.end() || !found->second.awaits_update || found->second.follows_parameter) return;
  Entry& average = found->second;
  average.awaits_update = std::ranges::none_of(optimizers, [&](const std::shared_ptr<const Recipe>& recipe) {
    return recipe->parameters.contains(parameter) &&
           read(optimizer_key(recipe->name, "steps")).values<std::int64_t>()[0] > 0;
  });
  if (!average.awaits_update) return;
  average.follows_parameter = true;
  initialize(found->first);
  average.follows_parameter = false;
}

TSCHED_API void StateStore::note_written(const std::string& name, Entry& entry) {
  entry.pending = nullptr;
  entry.follows_parameter = entry.awaits_update = false;
  counted.erase(name);
  entry.is_claimed = true;
  entry.changed = ++clock;
}

TSCHED_API void StateStore::report_faults() const {
  if (roll_call) roll_call->settle();
  if (!faults.empty()) queue->wait();
  faults.throw_raised();
}

TSCHED_API void StateStore::report_faults_before_reading(bool takes_all_ranks) const {
  if (!takes_all_ranks || faults.empty()) return report_faults();
  together([&] { report_faults(); });
}

TSCHED_API std::int64_t StateStore::missing_bytes(const GraphData& graph, bool on_host) const {
  std::int64_t missing = 0;
  for (const auto& [key, node] : state_declarations(graph)) {
    const Entry wanted = entry_for(graph, *node);
    const auto known = entries.find(key);
    if (known == entries.end()) {
      if (const auto outside = adopted.find(key); outside != adopted.end()) {
        check_suits(key, outside->second, wanted);
      } else if (wanted.placement.on_host == on_host && wanted.role != Role::fault) {
        missing = checked_add(missing, round_up(wanted.held.bytes(), buffer_alignment));
      }
    } else if (known->second.type != wanted.type) {
      fail("state '", key, "' is ", wanted.type, " at ", node->origin.site, ", but the shared state has ",
           known->second.type);
    } else if (known->second.file_axes != wanted.file_axes) {
      fail("state '", key, "' has the file axes [", join(wanted.file_axes), "] at ", node->origin.site,
           ", but the shared state has [", join(known->second.file_axes), "]");
    } else if (known->second.placement != wanted.placement) {
      fail("state '", key, "' at ", node->origin.site,
           " is sharded or offloaded in another way than in the shared state");
    }
  }
  return missing;
}

TSCHED_API void StateStore::declare(const GraphData& graph, std::uint64_t first_seed) {
  // An initializer may throw, so nothing is kept until all have run.
  const std::array missing{missing_bytes(graph), missing_bytes(graph, true)};
  std::vector fresh{allocate(graph, missing[0], false), allocate(graph, missing[1], true)};
  std::array next{fresh[0].get(), fresh[1].get()};
  std::map<std::string, Entry> added;
  for (const auto& declaration : state_declarations(graph)) {
    const std::string& key = declaration.first;
    const Node* node = declaration.second;
    if (entries.contains(key)) continue;
    Entry& entry = added[key] = entry_for(graph, *node);
    const FirstValues& initial = first_values_of(node->op.as<ReadState>()->options.initial);
    if (passed_over_optimizer && entry.role == Role::progress && key.starts_with(optimizer_prefix)) {
      fail("a checkpoint was loaded into this state before it had an optimizer. To resume, load it after compiling; ",
           R"(to start a new optimizer, load it with {.skip = {"optimizer"}})");
    }
    if (entry.role == Role::fault) {
      entry.address = fresh.emplace_back(allocate(graph, buffer_alignment, true)).get();
      std::memset(entry.address, 0, buffer_alignment);
      continue;
    }
    if (const auto outside = adopted.find(key); outside != adopted.end()) {
      entry.address = static_cast<std::byte*>(outside->second.data);
      entry.is_claimed = true;
      continue;
    }
    std::byte*& place = next[entry.placement.on_host ? 1 : 0];
    entry.address = std::exchange(place, place + round_up(entry.held.bytes(), buffer_alignment));
    const auto values = [key, initial, layout = entry, origin = node->origin, first_seed, own = rank()] {
      return on_behalf_of(origin, [&] { return first_values(key, initial, layout, first_seed, own); });
    };
    entry.is_claimed = static_cast<bool>(initial.make);
    entry.follows_parameter = !entry.average_of.empty();
    if (key == seed_key) {
      queue->upload(entry.address,
                    Array(std::vector{static_cast<std::int64_t>(seed.value_or(first_seed))}, {}).bytes());
    } else if ((initial.is_constant || entry.role == Role::constant) && !entry.follows_parameter) {
      queue->upload(entry.address, values().bytes());
    } else {
      entry.pending = values;
    }
  }
  if (added.empty()) return;
  own_names.merge(names_of(added));
  blocks.insert(blocks.end(), fresh.begin(), fresh.end());
  for (const auto& [key, entry] : added) {
    if (entry.fault) faults.add(*entry.fault, entry.address);
    if (key == seed_key) seed = seed.value_or(first_seed);
  }
  entries.merge(added);
  bytes += missing[0];
  host_bytes += missing[1];
}

TSCHED_API std::map<std::string, std::string> StateStore::names_of(const std::map<std::string, Entry>& added) const {
  std::map<std::string, std::string> names;
  for (const auto& [key, entry] : added) {
    std::vector<std::string> all = entry.aliases;
    all.push_back(key);
    for (const std::string& name : all) {
      if (own_names.contains(name) || names.emplace(name, key).first->second != key)
        fail("'", name, "' is an alias of one tensor, and a name of another");
    }
  }
  return names;
}

TSCHED_API Array StateStore::held_by_this_rank(const std::string& name) const {
  initialize(name);
  const Entry& entry = at(name);
  Array own(entry.held.dtype, entry.held.sizes());
  queue->download(own.bytes(), entry.address);
  return own;
}

TSCHED_API Array StateStore::mean_of(const std::vector<Array>& terms) {
  std::vector<double> mean(terms[0].size());
  for (const Array& term : terms) {
    const std::vector<double> values = term.values<double>();
    for (std::size_t i = 0; i < mean.size(); ++i) mean[i] += values[i] / static_cast<double>(terms.size());
  }
  return Array(mean, terms[0].shape()).cast(terms[0].dtype() == DType::f64 ? DType::f64 : DType::f32);
}

TSCHED_API Memory StateStore::allocate(const GraphData& graph, std::int64_t size, bool on_host) const {
  if (size == 0) return nullptr;
  try {
    return on_host ? queue->allocate_on_host(size) : queue->allocate(size);
  } catch (const Error& error) {
    const Node& largest = *std::ranges::max_element(graph.nodes, {}, [&](const Node& node) {
      return node.op.as<ReadState>() != nullptr ? graph.type(node.results[0]).bytes() : 0;
    });
    fail("the state cannot get its memory: ", error.what(), "; its largest tensor is '",
         largest.op.as<ReadState>()->key, "', ", graph.type(largest.results[0]), " at ", largest.origin.site);
  }
}

}  // namespace tsched::detail

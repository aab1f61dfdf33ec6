#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tsched/core/distribution.hpp"
#include "tsched/core/roll_call.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/graph/recipe.hpp"
#include "tsched/ops/random.hpp"
#include "tsched/state/device.hpp"

namespace tsched::detail {

/// Named tensors on a device. Their addresses never change, so programs can hold them.
struct StateStore {
  struct Entry {
    /// Of the whole tensor, and of what this rank holds.
    TensorType type;
    TensorType held;
    Role role = Role::buffer;
    Axes file_axes;
    Placement placement;
    std::optional<StandIn> stand_in{};
    std::byte* address = nullptr;
    /// It has been set or loaded, or a program that trains has declared it.
    bool is_claimed = false;
    /// It is a parameter, or of a layer whose parameters no program trains.
    bool needs_value = false;
    /// When it was last written, by `clock`. Runs note that only while the state has a split program.
    std::uint64_t changed = 0;

    /// Reading it takes all ranks.
    [[nodiscard]] bool is_spread() const { return placement.part_of || placement.averaged; }

    [[nodiscard]] Sizes file_sizes() const {
      Sizes sizes = type.sizes();
      for (std::size_t i = 0; i < file_axes.size(); ++i) sizes[i] = type.shape[file_axes[i]].value();
      return sizes;
    }

    [[nodiscard]] Array in_file_layout(Array array) const {
      return file_axes.empty() ? std::move(array) : array.transpose(file_axes);
    }
  };

  Device device;
  /// Those of the first program. The ranks outlast the queue, which may still wait for them.
  Sharding sharding{};
  Offload offload{};
  std::shared_ptr<Queue> queue;
  /// Null with one rank.
  std::shared_ptr<RollCall> roll_call{};
  std::map<std::string, Entry> entries{};
  /// Their flags lie in pinned host memory, so that a call can look at them without a wait.
  std::vector<std::pair<std::string, std::int32_t*>> faults{};
  std::vector<Memory> blocks{};
  /// On the device, and in pinned host memory.
  std::int64_t bytes = 0;
  std::int64_t host_bytes = 0;
  /// The counters of accumulated runs whose values the host knows.
  std::map<std::string, std::int64_t> counted{};
  /// A checkpoint was loaded while no program had an optimizer. One that came now would start afresh unnoticed.
  bool passed_over_optimizer = false;
  /// It has been loaded, or a program trains it.
  bool has_model = false;
  /// Those of all its programs, each once.
  std::vector<std::shared_ptr<const Recipe>> optimizers{};
  /// What its random ops were first given, or `reseed` has asked for before it had any.
  std::optional<std::uint64_t> seed{};
  std::uint64_t clock = 0;
  bool has_split_program = false;
  /// A thread has had to wait for its turn.
  mutable std::atomic<bool> is_contended{false};

  explicit StateStore(Device wanted) : device(resolve(wanted)), queue(open_queue(device)) {}

  /// Threads take turns with a state and all its programs.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> take_turn() const {
    std::unique_lock turn(mutex_, std::try_to_lock);
    if (turn) return turn;
    if (is_in_host_op) fail("an op cannot use a program or a state that is running");
    is_contended = true;
    turn.lock();
    return turn;
  }

  /// It has only its first values, beside a model that has more. As a rule its name is misspelt.
  [[nodiscard]] bool is_stray(const Entry& entry) const { return has_model && entry.needs_value && !entry.is_claimed; }
  [[nodiscard]] bool is_in_files(const Entry& entry) const { return entry.role != Role::fault && !is_stray(entry); }

  [[nodiscard]] int rank() const { return sharding.ranks ? sharding.ranks->rank() : 0; }

  /// From now on a wait may be for these ranks.
  void watch(const Ranks& ranks) {
    if (ranks == (roll_call ? roll_call->ranks() : nullptr)) return;
    if (roll_call) roll_call->settle();
    roll_call = ranks ? std::make_shared<RollCall>(ranks, *queue) : nullptr;
    queue->watch(roll_call);
  }

  [[nodiscard]] const Entry& at(const std::string& name) const {
    const auto found = entries.find(name);
    if (found == entries.end()) fail("there is no state named '", name, "'");
    return found->second;
  }

  /// The whole tensor, in the graph's layout. Where the ranks hold parts or terms of it, all must call this.
  [[nodiscard]] Array read(const std::string& name) const {
    const Entry& entry = at(name);
    if (entry.placement.averaged) return mean_of(terms(name));
    Array own = held_by_this_rank(entry);
    if (!entry.placement.part_of) return own;

    const std::vector<std::byte> all = sharding.ranks->exchange(own.bytes());
    Array whole(entry.type.dtype, entry.type.sizes());
    std::copy_n(all.begin(), whole.bytes().size(), whole.bytes().begin());
    return whole;
  }

  /// Each rank's term of a tensor that is their mean, in the graph's layout. All must call this.
  [[nodiscard]] std::vector<Array> terms(const std::string& name) const {
    const Array own = held_by_this_rank(at(name));
    const std::vector<std::byte> all = sharding.ranks->exchange(own.bytes());
    std::vector<Array> result(sharding.ranks->size(), own);
    for (std::size_t rank = 0; rank < result.size(); ++rank)
      std::memcpy(result[rank].bytes().data(), &all[rank * own.bytes().size()], own.bytes().size());
    return result;
  }

  /// Runs the action on this rank, and waits for the others. If it fails on any, all throw.
  template <std::invocable Action>
  void together(const Action& action) const {
    if (!sharding.ranks) return action();
    std::string message;
    try {
      action();
    } catch (const std::exception& error) {
      message = cat("rank ", rank(), ": ", error.what());
    }
    constexpr std::size_t room = 8192;
    message.resize(room - 1);
    queue->wait();  // The collectives of earlier runs come first.
    const std::vector<std::byte> all = sharding.ranks->exchange(std::as_bytes(std::span(message.c_str(), room)));
    for (std::size_t at = 0; at < all.size(); at += room) {
      if (all[at] != std::byte{0}) fail(reinterpret_cast<const char*>(&all[at]));
    }
  }

  /// Refuses what cannot be an optimizer's new rate, if the name is that of one.
  void check_rate(const std::string& name, std::span<const std::byte> value) const {
    for (const std::shared_ptr<const Recipe>& owner : optimizers) {
      if (owner->rate_key() != name) continue;
      float rate = 0;
      std::memcpy(&rate, value.data(), sizeof rate);
      if (!(rate >= 0) || std::isinf(rate)) fail("'", name, "' must be finite and not negative, but is given ", rate);
      for (const std::shared_ptr<const Recipe>& other : optimizers) {
        if (other->name != owner->name || other->shares_a_parameter(*owner)) continue;
        fail("'", name, "' is the rate of both the optimizer at ", owner->site, " and that at ", other->site,
             ", which trains other parameters; give each a `name`");
      }
    }
  }

  /// Takes the whole tensor, and keeps this rank's part.
  void write(const std::string& name, std::span<const std::byte> whole) {
    auto& entry = const_cast<Entry&>(at(name));
    const auto size = static_cast<std::size_t>(entry.held.bytes());
    const std::size_t first = std::min(entry.placement.part_of ? rank() * size : 0, whole.size());
    queue->upload(entry.address, whole.subspan(first, std::min(size, whole.size() - first)));
    counted.erase(name);
    entry.is_claimed = true;
    entry.changed = ++clock;
  }

  /// Whether a run that has got so far has raised a fault. It does not wait.
  [[nodiscard]] bool has_fault() const {
    return std::ranges::any_of(faults, [](const auto& fault) { return std::atomic_ref(*fault.second).load() != 0; });
  }

  /// Throws what `fail_if` has raised since the last call, and lowers the flags.
  void report_faults() const {
    if (roll_call) roll_call->settle();
    if (!faults.empty()) queue->wait();
    std::vector<std::string> raised;
    for (const auto& [key, flag] : faults) {
      if (std::exchange(*flag, 0) != 0) raised.push_back(key.substr(0, key.find_last_not_of(' ') + 1));
    }
    if (!raised.empty()) fail(join(raised, "; "));
  }

  /// If all ranks are about to read together, one's fault is thrown on all, or the others would wait for it.
  void report_faults_before_reading(bool takes_all_ranks) const {
    if (!takes_all_ranks || faults.empty()) return report_faults();
    together([&] { report_faults(); });
  }

  /// The bytes that a graph's state would add, on the device or the host. What it shares with earlier programs must
  /// agree with them.
  [[nodiscard]] std::int64_t missing_bytes(const GraphData& graph, bool on_host = false) const {
    std::int64_t missing = 0;
    for (const auto& [key, node] : declarations(graph)) {
      const Entry wanted = entry_for(graph, *node);
      const auto known = entries.find(key);
      if (known == entries.end()) {
        if (wanted.placement.on_host == on_host && wanted.role != Role::fault)
          missing = checked_add(missing, round_up(wanted.held.bytes(), buffer_alignment));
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

  /// Allocates and initializes the graph's new state.
  void declare(const GraphData& graph, std::uint64_t first_seed) {
    // An initializer may throw, so nothing is kept until all have run.
    const std::array missing{missing_bytes(graph), missing_bytes(graph, true)};
    std::vector fresh{allocate(graph, missing[0], false), allocate(graph, missing[1], true)};
    std::array next{fresh[0].get(), fresh[1].get()};
    std::map<std::string, Entry> added;
    for (const auto& declaration : declarations(graph)) {
      const std::string& key = declaration.first;
      const Node* node = declaration.second;
      if (entries.contains(key)) continue;
      Entry& entry = added[key] = entry_for(graph, *node);
      const Initializer& initial = node->op.as<ReadState>()->options.initial;
      if (passed_over_optimizer && entry.role == Role::progress && key.starts_with(optimizer_prefix)) {
        fail("a checkpoint was loaded into this state before it had an optimizer. To resume, load it after compiling; ",
             R"(to start a new optimizer, load it with {.skip = {"optimizer"}})");
      }
      if (entry.role == Role::fault) {
        entry.address = fresh.emplace_back(allocate(graph, buffer_alignment, true)).get();
        std::memset(entry.address, 0, buffer_alignment);
        continue;
      }
      std::byte*& place = next[entry.placement.on_host ? 1 : 0];
      entry.address = std::exchange(place, place + round_up(entry.held.bytes(), buffer_alignment));
      queue->upload(entry.address,
                    on_behalf_of(node->origin, [&] { return first_values(key, initial, entry, first_seed); }).bytes());
    }
    if (added.empty()) return;
    blocks.insert(blocks.end(), fresh.begin(), fresh.end());
    for (const auto& [key, entry] : added) {
      if (entry.role == Role::fault) faults.emplace_back(key, reinterpret_cast<std::int32_t*>(entry.address));
      if (key == seed_key) seed = seed.value_or(first_seed);
    }
    entries.merge(added);
    bytes += missing[0];
    host_bytes += missing[1];
  }

 private:
  mutable std::recursive_mutex mutex_;

  [[nodiscard]] Array held_by_this_rank(const Entry& entry) const {
    Array own(entry.held.dtype, entry.held.sizes());
    queue->download(own.bytes(), entry.address);
    return own;
  }

  [[nodiscard]] static Array mean_of(const std::vector<Array>& terms) {
    std::vector<float> mean(terms[0].size());
    for (const Array& term : terms) {
      const std::vector<float> values = term.values<float>();
      for (std::size_t i = 0; i < mean.size(); ++i) mean[i] += values[i] / static_cast<float>(terms.size());
    }
    return {mean, terms[0].shape()};
  }

  [[nodiscard]] Memory allocate(const GraphData& graph, std::int64_t size, bool on_host) const {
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

  /// A node for each tensor, though it be read in pieces.
  [[nodiscard]] static std::map<std::string, const Node*> declarations(const GraphData& graph) {
    std::map<std::string, const Node*> found;
    for (const Node& node : graph.nodes) {
      if (const auto* read = node.op.as<ReadState>()) found.emplace(read->key, &node);
    }
    return found;
  }

  [[nodiscard]] static Entry entry_for(const GraphData& graph, const Node& node) {
    const ReadState& declared = *node.op.as<ReadState>();
    const TensorType& held = declared.piece ? declared.piece->whole : graph.type(node.results[0]);
    const Placement& placement = declared.placement;
    return {{held.dtype, placement.part_of.value_or(held.shape)},
            held,
            declared.role,
            declared.options.file_axes,
            placement,
            declared.stand_in};
  }

  /// An element's value follows from its index in the whole tensor, so a rank makes only its own part.
  [[nodiscard]] Array first_values(const std::string& name, const Initializer& initial, const Entry& entry,
                                   std::uint64_t first_seed) const {
    if (name == seed_key) return {std::vector{static_cast<std::int64_t>(seed.value_or(first_seed))}, {}};
    Array array(entry.held.dtype, entry.held.sizes());
    const std::uint64_t key = hash_text(name, first_seed);
    const std::int64_t first = entry.placement.part_of ? rank() * array.size() : 0;
    with_element(entry.held.dtype, [&]<Element T>(T) {
      auto* values = reinterpret_cast<T*>(array.bytes().data());
      for (std::int64_t i = 0, count = std::min(array.size(), entry.type.elements() - first); i < count; ++i) {
        const double value = initial(mix(key, first + i));
        values[i] = convert<T>(value);
        const bool overflows = std::isfinite(value) && std::isinf(convert<float>(values[i]));
        if (Integer<T> ? !can_hold(entry.held.dtype, value) : overflows)
          fail("'", name, "' is ", entry.type, ", and cannot start at ", value);
      }
    });
    return array;
  }
};

}  // namespace tsched::detail

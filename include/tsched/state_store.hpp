#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tsched/core/distribution.hpp"
#include "tsched/device.hpp"
#include "tsched/ops/random.hpp"
#include "tsched/passes/rebuild.hpp"

namespace tsched::detail {

inline constexpr std::string_view optimizer_prefix = "optimizer.";

/// Named tensors on a device. Their addresses never change, so programs can hold them.
struct StateStore {
  struct Entry {
    /// Of the whole tensor, and of what this rank holds.
    TensorType type;
    TensorType held;
    Role role = Role::buffer;
    Axes file_axes;
    Placement placement;
    std::byte* address = nullptr;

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
  std::map<std::string, Entry> entries{};
  std::vector<std::string> fault_keys{};
  std::vector<Memory> blocks{};
  /// On the device, and in pinned host memory.
  std::int64_t bytes = 0;
  std::int64_t host_bytes = 0;
  /// The counters of accumulated runs whose values the host knows.
  std::map<std::string, std::int64_t> counted{};
  /// A checkpoint was loaded while no program had an optimizer. One that came now would start afresh unnoticed.
  bool passed_over_optimizer = false;

  explicit StateStore(Device wanted) : device(resolve(wanted)), queue(open_queue(device)) {}

  [[nodiscard]] int rank() const { return sharding.ranks ? sharding.ranks->rank() : 0; }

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

  /// Takes the whole tensor, and keeps this rank's part.
  void write(const std::string& name, std::span<const std::byte> whole) {
    const Entry& entry = at(name);
    const auto size = static_cast<std::size_t>(entry.held.bytes());
    const std::size_t first = std::min(entry.placement.part_of ? rank() * size : 0, whole.size());
    queue->upload(entry.address, whole.subspan(first, std::min(size, whole.size() - first)));
    counted.erase(name);
  }

  /// Throws what `fail_if` has raised since the last call, and lowers the flags.
  void report_faults() const {
    std::vector<std::string> raised;
    for (const std::string& key : fault_keys) {
      if (!read(key).values<bool>()[0]) continue;
      raised.push_back(key.substr(0, key.find_last_not_of(' ') + 1));
      queue->upload(at(key).address, Array(DType::i32, {}).bytes());
    }
    if (!raised.empty()) fail(join(raised, "; "));
  }

  /// If all ranks are about to read together, one's fault is thrown on all, or the others would wait for it.
  void report_faults_before_reading(bool takes_all_ranks) const {
    if (!takes_all_ranks || fault_keys.empty()) return report_faults();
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
        if (wanted.placement.on_host == on_host)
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
  void declare(const GraphData& graph, std::uint64_t seed) {
    // An initializer may throw, so nothing is kept until all have run.
    const std::array missing{missing_bytes(graph), missing_bytes(graph, true)};
    const std::array fresh{allocate(graph, missing[0], false), allocate(graph, missing[1], true)};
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
      std::byte*& place = next[entry.placement.on_host ? 1 : 0];
      entry.address = std::exchange(place, place + round_up(entry.held.bytes(), buffer_alignment));
      queue->upload(entry.address,
                    on_behalf_of(node->origin, [&] { return first_values(key, initial, entry, seed); }).bytes());
    }
    if (added.empty()) return;
    blocks.insert(blocks.end(), fresh.begin(), fresh.end());
    for (const auto& [key, entry] : added) {
      if (entry.role == Role::fault) fault_keys.push_back(key);
    }
    entries.merge(added);
    bytes += missing[0];
    host_bytes += missing[1];
  }

 private:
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
            placement};
  }

  /// An element's value follows from its index in the whole tensor, so a rank makes only its own part.
  [[nodiscard]] Array first_values(const std::string& name, const Initializer& initial, const Entry& entry,
                                   std::uint64_t seed) const {
    if (name == seed_key) return {std::vector{static_cast<std::int64_t>(seed)}, {}};
    Array array(entry.held.dtype, entry.held.sizes());
    const std::uint64_t key = hash_text(name, seed);
    const std::int64_t first = entry.placement.part_of ? rank() * array.size() : 0;
    with_element(entry.held.dtype, [&]<Element T>(T) {
      auto* values = reinterpret_cast<T*>(array.bytes().data());
      for (std::int64_t i = 0, count = std::min(array.size(), entry.type.elements() - first); i < count; ++i) {
        const double value = initial(mix(key, first + i));
        if (Integer<T> && !can_hold(entry.held.dtype, value))
          fail("'", name, "' is ", entry.type, ", and cannot start at ", value);
        values[i] = convert<T>(value);
      }
    });
    return array;
  }
};

}  // namespace tsched::detail

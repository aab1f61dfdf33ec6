#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tsched/core/distribution.hpp"
#include "tsched/core/roll_call.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/graph/recipe.hpp"
#include "tsched/ops/random.hpp"
#include "tsched/state/claims.hpp"
#include "tsched/state/device.hpp"
#include "tsched/state/faults.hpp"
#include "tsched/state/outside_tensor.hpp"
#include "tsched/state/turns.hpp"

namespace tsched::detail {

struct Holding;

/// Named tensors on a device. Their addresses change only by `adopt`, so programs can hold them.
struct StateStore : Turns, Claims {
  using Entry = StateEntry;

  Device device;
  /// Those of the first program. The ranks outlast the queue, which may still wait for them.
  Sharding sharding{};
  Offload offload{};
  /// They outlast the queue too, whose work may still use them.
  std::vector<Memory> blocks{};
  std::shared_ptr<Queue> queue;
  /// Null with one rank.
  std::shared_ptr<RollCall> roll_call{};
  std::map<std::string, Entry> entries{};
  /// The key in `entries` for each of their names and aliases.
  std::map<std::string, std::string> own_names{};
  /// An exported model's tensors that have no elements, and so no entries. `load_state_dict` asks for them too.
  std::map<std::string, Array> empty_weights{};
  FaultFlags faults{};
  /// On the device, and in pinned host memory.
  std::int64_t bytes = 0;
  std::int64_t host_bytes = 0;
  /// The host's copies of the counters of gradient accumulation, where it has them.
  std::map<std::string, std::int64_t> counted{};
  /// What its random ops were first given, or `reseed` has asked for before it had any.
  std::optional<std::uint64_t> seed{};
  /// Counts writes, so that a split program can tell what changed between its forward and its backward.
  std::uint64_t clock = 0;
  /// It has a split program, or one with copies of its weights.
  bool notes_runs = false;
  /// A run that assigns to it has been recorded into a graph of the caller's, which may be launched at any time.
  bool is_replayed = false;
  /// The tensors that lie in the caller's memory, declared yet or not. They may change between runs unnoticed.
  std::map<std::string, OutsideTensor> adopted{};
  /// That of the programs with `Options::share_arena`.
  std::weak_ptr<Holding> arena{};
  /// Counts the times that a declared tensor or that arena has got another address.
  std::uint64_t moves = 0;

  explicit StateStore(Device wanted) : device(resolve(wanted)), queue(open_queue(device)) {}

  [[nodiscard]] int rank() const { return sharding.ranks ? sharding.ranks->rank() : 0; }

  /// Makes the queue's waits check on these ranks, and on their sizes.
  TSCHED_API void watch(const Ranks& ranks);

  [[nodiscard]] const Entry& at(const std::string& name) const {
    const auto found = entries.find(name);
    if (found == entries.end()) fail("there is no state named '", name, "'");
    return found->second;
  }

  /// Resolves an alias.
  [[nodiscard]] const std::string& own_name(const std::string& name) const {
    const auto found = own_names.find(name);
    if (found == own_names.end()) fail("there is no state named '", name, "'");
    return found->second;
  }

  /// Gives the tensor its first values, unless it has values already. No other rank takes part.
  TSCHED_API void initialize(const std::string& name) const;

  /// The whole tensor, in the graph's layout. Where the ranks hold parts or terms of it, all must call this.
  [[nodiscard]] TSCHED_API Array read(const std::string& name) const;

  /// Each rank's term of a tensor that is their mean, in the graph's layout. All must call this.
  [[nodiscard]] TSCHED_API std::vector<Array> terms(const std::string& name) const;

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
  TSCHED_API void write(const std::string& name, std::span<const std::byte> whole);

  TSCHED_API void adopt(const std::string& name, OutsideTensor tensor);

  /// Whether a fault has been raised so far. It does not wait for runs that are under way.
  [[nodiscard]] bool has_fault() const { return faults.any_raised(); }

  /// Throws what `fail_if` has raised since the last call, and lowers the flags.
  TSCHED_API void report_faults() const;

  /// If all ranks are about to read together, one's fault is thrown on all, or the others would wait for it.
  TSCHED_API void report_faults_before_reading(bool takes_all_ranks) const;

  /// The bytes that a graph's state would add, on the device or the host. What it shares with earlier programs must
  /// agree with them.
  [[nodiscard]] TSCHED_API std::int64_t missing_bytes(const GraphData& graph, bool on_host = false) const;

  /// Allocates the graph's new state. Only constants are filled in now, since the rest may yet be loaded.
  TSCHED_API void declare(const GraphData& graph, std::uint64_t first_seed);

 private:
  /// After a write to a parameter. Until the first update, its average equals it.
  TSCHED_API void restart_average(const std::string& parameter);

  TSCHED_API void note_written(const std::string& name, Entry& entry);

  [[nodiscard]] TSCHED_API Array held_by_this_rank(const std::string& name) const;

  /// The entries' names and aliases. Each must be new, and stand for one tensor.
  [[nodiscard]] TSCHED_API std::map<std::string, std::string> names_of(const std::map<std::string, Entry>& added) const;

  [[nodiscard]] TSCHED_API static Array mean_of(const std::vector<Array>& terms);

  [[nodiscard]] TSCHED_API Memory allocate(const GraphData& graph, std::int64_t size, bool on_host) const;
};

}  // namespace tsched::detail

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// One tensor of a state.
struct StateEntry {
  /// Of the whole tensor, and of what this rank holds.
  TensorType type;
  TensorType held;
  Role role = Role::buffer;
  Axes file_axes;
  Placement placement;
  std::optional<StandIn> stand_in{};
  std::optional<Fault> fault{};
  /// Files hold it.
  bool is_persistent = true;
  std::vector<std::string> aliases{};
  /// As `ReadState` has them.
  std::string average_of{};
  bool is_narrowed = false;
  std::byte* address = nullptr;
  /// Makes what this rank holds of it. Set for as long as nothing has used or written the tensor.
  std::function<Array()> pending{};
  /// An average that has had no update and no value of its own, and so equals its parameter.
  bool follows_parameter = false;
  /// An average that a run has started from its parameter. That run may have ended in a fault, with no update.
  bool awaits_update = false;
  /// A program assigns to it.
  bool is_assigned = false;
  /// Its value is intended: it has been set or loaded, or a program that trains has declared it.
  bool is_claimed = false;
  /// It is a parameter, or of a layer whose parameters no program trains.
  bool needs_value = false;
  /// When it was last written, by the store's `clock`. Runs note that only if the store `notes_runs`.
  std::uint64_t changed = 0;

  /// Its value is divided among the ranks, so all must read it together.
  [[nodiscard]] bool is_spread() const { return placement.part_of || placement.averaged; }

  [[nodiscard]] TSCHED_API Sizes file_sizes() const;

  [[nodiscard]] TSCHED_API Array in_file_layout(Array array) const;

  /// What a rank holds of the whole tensor.
  [[nodiscard]] TSCHED_API Array held_part(Array whole, int rank) const;
};

/// One node for each state tensor, even if it is read in pieces.
[[nodiscard]] TSCHED_API std::map<std::string, const Node*> state_declarations(const GraphData& graph);

[[nodiscard]] TSCHED_API StateEntry entry_for(const GraphData& graph, const Node& node);

/// What a rank holds at first. A drawn element follows from its index in the whole tensor, so a rank draws only its
/// own.
[[nodiscard]] TSCHED_API Array first_values(const std::string& name, const FirstValues& initial,
                                            const StateEntry& entry, std::uint64_t seed, int rank);

}  // namespace tsched::detail

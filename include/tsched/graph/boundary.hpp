#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tsched/graph/api.hpp"

namespace tsched::detail {

/// Where state lies. Sharding and offloading set it.
struct Placement {
  /// In pinned host memory, outside the budget.
  bool on_host = false;
  /// The graph's tensor is then this rank's equal part of one with this shape, flattened and padded with zeros.
  std::optional<Dims> part_of{};
  /// Each rank has its own term, and the value is their mean.
  bool averaged = false;

  bool operator==(const Placement&) const = default;
};

/// How many runs make one update, and the state that counts them.
struct Accumulation {
  int runs = 1;
  std::string counter{};
};

enum class Role : std::uint8_t {
  parameter,  ///< trained by an optimizer
  buffer,     ///< part of the model, but not trained
  counter,    ///< saved with the model, though older files of weights lack it
  fault,      ///< a flag that `fail_if` raises, under its message; no file holds it
  overflow,   ///< a flag that loss scaling raises, for `guard_updates` alone; it is never stored
  progress,   ///< the optimizer's and the random generator's, which a file of weights need not hold
};

/// What stands for a tensor that a checkpoint lacks, as one of format 1 does: the tensor `key`, or else the number.
struct StandIn {
  std::string key{};
  double number = 0;
};

struct Recipe;

// The ops through which a graph meets the world. Those that write have no result, and are never dead code.

struct ReadInput {
  static constexpr std::string_view name = "input";
  std::string key;
  /// It is a gradient from outside, and so belongs to backward.
  bool late = false;
  /// In a loop's body: an invariant costs nothing to keep for backward, and a slice of the loop's input needs no stack.
  enum class Part : std::uint8_t { own, slice, invariant };
  Part part = Part::own;
  /// In a loop's or a branch's body, which of its inputs this is.
  std::size_t position = 0;
};

/// A state tensor may be read and assigned in runs of consecutive elements, each a state of its own to the planner.
struct StatePiece {
  TensorType whole;
  std::int64_t first = 0;
};

struct ReadState {
  static constexpr std::string_view name = "state";
  std::string key;
  Role role = Role::buffer;
  VariableOptions options{};
  Placement placement{};
  std::optional<StatePiece> piece{};
  std::optional<StandIn> stand_in{};
  /// An optimizer's rate carries its description.
  std::shared_ptr<const Recipe> recipe{};
  /// A fault's flag stays up until it is reported. Before `guard_updates` it tells of one run.
  bool is_latched = false;
};

struct WriteOutput {
  static constexpr std::string_view name = "output";
  std::string key;
  /// In a loop's or a branch's body, which of its outputs this is.
  std::size_t position = 0;
};

struct WriteInput {
  static constexpr std::string_view name = "overwrite";
  std::string key;
};

struct WriteState {
  static constexpr std::string_view name = "assign";
  std::string key;
  std::optional<StatePiece> piece{};
};

/// What a graph knows an op of its boundary by, such as "input 'x'".
template <class Boundary>
  requires requires(const Boundary& op) { op.key; }
[[nodiscard]] std::string title_of(const Boundary& op) {
  std::string title = cat(Boundary::name, " '", op.key, "'");
  if constexpr (requires { op.piece; }) {
    if (op.piece) return cat(title, " from element ", op.piece->first);
  }
  return title;
}

}  // namespace tsched::detail

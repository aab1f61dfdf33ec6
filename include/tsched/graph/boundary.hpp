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
  /// Each rank holds a tensor of its own, its term, and the state's value is their mean.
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
  fault,      ///< a flag that `fail_if` raises; no file holds it
  overflow,   ///< a flag that loss scaling raises, for `guard_updates` alone; it is never stored
  progress,   ///< the optimizer's and the random generator's, which a file of weights need not hold
  constant,   ///< given with the graph, and named after its contents; no file holds it
  copy,       ///< made from parameters by `copy_weights`; it is the program's, and no state holds it
};

/// What an optimizer keeps for each parameter.
enum class PerParameter : std::uint8_t {
  no,
  slot,  ///< a tensor of the parameter's shape, such as a moment
  update_count,
};

/// The default for a tensor that an older checkpoint lacks: the file's tensor `key`, or with no key the number.
struct StandIn {
  std::string key{};
  double number = 0;
};

/// What a check reports when it fails.
struct Fault {
  Site site{};
  std::string message{};

  friend std::string to_string(const Fault& fault) { return cat(fault.site, ": ", fault.message); }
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
  /// Set if the role is `fault`.
  std::optional<Fault> fault{};
  /// `guard_updates` has made the fault's flag stay raised until it is reported. Before that pass, it describes one
  /// run.
  bool is_latched = false;
  PerParameter per_parameter = PerParameter::no;
  /// The parameter whose moving average this slot is, if it is one.
  std::string average_of{};
  /// It was declared in f32, and is held in `Options::frozen_dtype`.
  bool is_narrowed = false;
  /// If the role is `copy`, the first of its parameters.
  std::string copy_of{};

  [[nodiscard]] bool is_slot() const { return per_parameter == PerParameter::slot; }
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

/// The key of a boundary op in `GraphData::named`, such as "input 'x'".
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

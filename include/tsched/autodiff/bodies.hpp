#pragma once

// Passes that rearrange loops without differentiating them.

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/control.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// What a body takes or gives.
struct BodyValues {
  /// Its inputs or its outputs, by position. One half of a body has only some, and the others are empty.
  Values positional{};
  /// What its forward half saves or its backward half restores, by key.
  std::map<std::string, Value> saved{};
};

/// Whether a body's tags, phases and gradient seed are still needed. They are not once it has been differentiated and
/// partitioned, and would mislead the passes over the graph around it.
enum class Marks : std::uint8_t { keep, drop };

/// Adds a body's nodes to a graph, and returns its outputs. An input that nothing reads may be empty.
TSCHED_API BodyValues inline_body(const Graph& body, Graph& into, const BodyValues& inputs, Marks marks = Marks::keep);

/// The type of a body's input, given that of the op's input at the same position.
[[nodiscard]] TSCHED_API TensorType body_input_type(const Control& op, std::size_t position, const TensorType& outer);

/// Dead code elimination through loops and branches: drops the stacked results that nothing reads, and then the inputs
/// that no step reads.
[[nodiscard]] TSCHED_API Graph prune_bodies(Graph graph);

/// Checkpointing of a scan: a rule that splits it into chunks of steps, so that backward keeps one carry for each chunk
/// and runs its steps again. It applies to a scan that sets `keep_every`, and with `checkpoints_scans` to any long one.
[[nodiscard]] TSCHED_API std::optional<Values> checkpoint_scan(const Control& op, const Values& inputs,
                                                               bool checkpoints_scans);

/// The body as backward may repeat it.
[[nodiscard]] TSCHED_API Body without_effects(const Body& body);

}  // namespace tsched::detail

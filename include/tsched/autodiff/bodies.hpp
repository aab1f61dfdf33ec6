#pragma once

// Passes that rearrange loops without differentiating them.

#include <map>
#include <optional>
#include <string>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/control.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Values by the keys of a graph's inputs and outputs. A saved value's key has this prefix.
using Keyed = std::map<std::string, Value>;
inline constexpr std::string_view saved_prefix = "saved ";

[[nodiscard]] TSCHED_API Keyed by_position(const Values& values);

/// Adds a body's nodes to a graph, and returns its outputs. An input that nothing reads need not be given. A body that
/// has been partitioned is `finished`: its tags, phases and seed have done their work, and are dropped.
TSCHED_API Keyed inline_body(const Graph& body, Graph& into, const Keyed& inputs, bool finished = false);

/// The types of a body's inputs, from those of its op's.
[[nodiscard]] TSCHED_API TensorType body_input_type(const Control& op, std::size_t position, const TensorType& outer);

/// Drops the stacks that nothing reads, and then the inputs that no step reads.
[[nodiscard]] TSCHED_API Graph prune_bodies(const Graph& graph);

/// The scan as one that keeps only some carries, if it is asked to or memory is `scarce`. Steps left over run last.
[[nodiscard]] TSCHED_API std::optional<Values> keep_few_carries(const Control& op, const Values& inputs, bool scarce);

}  // namespace tsched::detail

#pragma once

#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/extend/partitioner.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Rematerialization: `choose`, or else `min_cut`, picks the forward values to save, and backward gets its own copies
/// of the others that it needs. Afterwards a node's phase says in which half it runs, and saved masks are bits.
[[nodiscard]] TSCHED_API Graph partition(const Graph& graph, const Partitioner& choose);

/// The forward values, other than state, that a partitioned graph's backward reads.
[[nodiscard]] TSCHED_API std::vector<ValueId> saved_values(const GraphData& data);

/// For the report: why `min_cut` would save each value of a partitioned graph, by its id.
[[nodiscard]] TSCHED_API std::vector<const char*> reasons_to_save(const GraphData& data);

}  // namespace tsched::detail

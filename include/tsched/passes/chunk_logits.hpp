#pragma once

#include <cstdint>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

struct LogitChunks {
  /// Into how many to cut the rows.
  int count = 1;
  /// Is set to the size of the largest logits, or to 0 if there are none that can be cut.
  std::int64_t bytes = 0;
};

/// *Logits* are the result of a product that widens, if a reduction then runs along its rows. In a partitioned graph,
/// this repeats all that is as wide as they are for each chunk of rows: the product, the loss, its gradient and the
/// products of that. What is summed over the rows becomes a running sum. Each chunk is finished before the next starts,
/// unless it waits for a total of them all, or for the backward half of a `split` step.
/// Returns the number of chunks, or 0 if it leaves the graph as it is.
TSCHED_API int chunk_logits(Graph& graph, LogitChunks& chunks, bool split);

}  // namespace tsched::detail

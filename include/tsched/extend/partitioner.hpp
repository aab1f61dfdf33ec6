#pragma once

#include <functional>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/api.hpp"

namespace tsched {

/// Given the joint graph, names the forward values that backward may read from memory. It computes the others again,
/// unless they are inputs or state. Tags and checkpoint regions prevail.
using Partitioner = std::function<Values(const Graph& joint)>;

/// Saves whatever moves the fewest bytes.
[[nodiscard]] TSCHED_API Values min_cut(const Graph& joint);

/// Saves every forward value that backward reads.
[[nodiscard]] TSCHED_API Values save_all(const Graph& joint);

}  // namespace tsched

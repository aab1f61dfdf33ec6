#pragma once

// A partitioned graph as two, with a checked boundary between them.

#include <string>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Forward ends with a `Save` for each value that crosses, and backward starts with a `Restore` for each, in one order.
/// Both read state for themselves.
struct Halves {
  Graph forward;
  Graph backward;
};

/// Cuts a partitioned graph in two, between its forward nodes and the rest.
[[nodiscard]] TSCHED_API Halves split_halves(const Graph& partitioned);

/// A value that forward saves or backward restores.
struct Crossing {
  std::string key;
  TensorType type;
};

/// Every way in which what one side gives differs from what the other takes.
[[nodiscard]] TSCHED_API std::vector<std::string> boundary_faults(const std::vector<Crossing>& given,
                                                                  const std::vector<Crossing>& taken);

[[nodiscard]] TSCHED_API std::vector<std::string> boundary_faults(const Halves& halves);

/// The inverse of `split_halves`. The boundary must have no fault.
[[nodiscard]] TSCHED_API Graph join_halves(const Halves& halves);

/// For a split step, whose forward makes its own updates, such as the random generator's step, before backward runs.
/// Afterwards each state or input that forward overwrites is read through a copy, which is saved like an activation.
[[nodiscard]] TSCHED_API Graph save_what_forward_overwrites(const Graph& joint);

}  // namespace tsched::detail

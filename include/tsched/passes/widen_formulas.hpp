#pragma once

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Where slices of a 16-bit product's columns go through formulas that treat all heads alike, and then to libraries,
/// applies those formulas to the whole product and slices the result. So rotary positions on q and k are one epilogue
/// of the product that gives q, k and v. Returns how many products it changed.
TSCHED_API int widen_formulas(Graph& graph);

}  // namespace tsched::detail

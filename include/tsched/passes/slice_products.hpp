#pragma once

// A matrix product that is read only through slices becomes a product for each slice. Both return how many did.

#include <cstdint>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Where one slice takes some of the rows of a product that widens, as a loss on all but the last token does, slices
/// the narrow input instead. Casts, a bias and other formulas may lie between.
TSCHED_API int slice_first(Graph& graph);

/// Where formulas alone read the slices of a 16-bit product, and each has this many elements, computes each by itself.
/// Those formulas can then be epilogues: a gate after merged siblings, or each sibling's update after their gradient.
/// The default is two waves of an H100's largest tiles.
TSCHED_API int split_products(Graph& graph, std::int64_t least_elements = 1 << 23);

}  // namespace tsched::detail

#pragma once

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Pads the large 16-bit matrix products whose rows would not start at multiples of 16 bytes, as the fast kernels need.
/// The formulas and reductions between such products work on the padded tensors, so logits are never copied, whatever
/// the vocabulary. Returns how often it padded a product.
TSCHED_API int pad_products(Graph& graph);

}  // namespace tsched::detail

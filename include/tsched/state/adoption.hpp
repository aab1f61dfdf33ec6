#pragma once

// How a tensor in the caller's memory lies, and whether it suits a tensor of a state.

#include <string>

#include "tsched/core/array.hpp"
#include "tsched/core/linkage.hpp"
#include "tsched/state/entry.hpp"
#include "tsched/state/outside_tensor.hpp"

namespace tsched::detail {

/// The `file_axes` of a tensor that is declared in the order of these strides.
[[nodiscard]] TSCHED_API Axes file_axes_of(const Sizes& strides);

/// Whether the memory is a row-major tensor with these `file_axes`. The stride of an axis of size 1 means nothing.
[[nodiscard]] TSCHED_API bool lies_as(const OutsideTensor& tensor, const Axes& file_axes);

/// Throws unless the memory has the entry's type, and the entry is whole and on the device.
TSCHED_API void check_suits(const std::string& name, const OutsideTensor& tensor, const StateEntry& entry);

}  // namespace tsched::detail

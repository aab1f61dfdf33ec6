#pragma once

#include "tsched/ops/reduce.hpp"

namespace tsched::detail {

/// A filter has its channels last in the graph, and second in files, as in PyTorch.
[[nodiscard]] inline Axes filter_file_axes(int rank) {
  Axes axes = first_axes(rank - 1);
  axes.insert(axes.begin() + 1, rank - 1);
  return axes;
}

}  // namespace tsched::detail

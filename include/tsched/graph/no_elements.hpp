#pragma once

#include <string_view>

#include "tsched/graph/api.hpp"

namespace tsched::detail {

/// Stands for a tensor with an extent of 0, which models from elsewhere make and never read. `bind_sizes` drops it.
struct NoElements {
  static constexpr std::string_view name = "empty tensor";
};

[[nodiscard]] inline Value no_elements(Graph& graph, const TensorType& type) { return emit(graph, NoElements{}, type); }

}  // namespace tsched::detail

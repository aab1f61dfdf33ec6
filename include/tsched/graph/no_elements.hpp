#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tsched/graph/api.hpp"

namespace tsched::detail {

/// Stands for a tensor with an extent of 0, which models from elsewhere make and never read. `bind_sizes` drops it.
struct NoElements {
  static constexpr std::string_view name = "empty tensor";
  /// For a parameter or a buffer, the names under which a state's weights list it.
  std::vector<std::string> keys{};
};

[[nodiscard]] inline Value no_elements(Graph& graph, const TensorType& type) { return emit(graph, NoElements{}, type); }

}  // namespace tsched::detail

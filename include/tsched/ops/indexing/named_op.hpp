#pragma once

#include <string_view>

#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// While the result lives, new nodes are parts of one op of the user's, in errors and in the report.
[[nodiscard]] inline Inheriting as_parts_of(std::string_view op, Value x, Site site) {
  GraphData& data = data_of(x.graph());
  return {data, data.inherited.value_or(Origin{.site = site, .op = op, .region = data.open_region})};
}

}  // namespace tsched::detail

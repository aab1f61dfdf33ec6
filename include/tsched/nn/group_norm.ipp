#pragma once

#include "tsched/graph/graph.hpp"
#include "tsched/nn/group_norm.hpp"
#include "tsched/nn/layers.hpp"

namespace tsched::nn {

TSCHED_API Value group_norm(const std::string& name, Value x, int groups, const NormOptions& options, Site site) {
  const std::int64_t channels = detail::layer_inputs("group_norm", x, 2, site);
  if (groups < 1 || channels % groups != 0)
    detail::reject("group_norm", x, site, groups, " groups do not divide the channels of ", x.type());
  const Value weight = detail::column_parameter(name + ".weight", x, 1, site);
  const Value bias = detail::column_parameter(name + ".bias", x, 0, site);
  return tsched::group_norm(x, groups, weight, bias, options, site);
}

}  // namespace tsched::nn

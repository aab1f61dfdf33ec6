#pragma once

#include <string>

#include "tsched/ops/api/norm/group_norm.hpp"

namespace tsched::nn {

TSCHED_API Value group_norm(const std::string& name, Value x, int groups, const NormOptions& options = {},
                            Site site = Site::current());

template <int Groups, Element T, StaticShape S>
auto group_norm(const std::string& name, const Tensor<T, S>& x, const NormOptions& options = {},
                Site site = Site::current()) {
  using Channels = detail::Extents<detail::At<S, -1>>;
  Graph& graph = x.graph();
  const auto weight = graph.parameter<float, Channels>(name + ".weight", {1.0}, site);
  const auto bias = graph.parameter<float, Channels>(name + ".bias", {0.0}, site);
  return tsched::group_norm<Groups>(x, weight, bias, options, site);
}

}  // namespace tsched::nn

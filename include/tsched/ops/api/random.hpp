#pragma once

#include "tsched/graph/api.hpp"

namespace tsched {

/// An i64 scalar input that all the graph's random ops draw from, in place of the state's seed and count of steps.
/// Equal seeds then give equal numbers. Declare it before the first random op.
TSCHED_API InputValue seed_input(Graph& graph, Site site = Site::current());

/// f32 numbers from 0 to below 1, which are others at every step.
TSCHED_API Value random_uniform(Graph& graph, Dims shape, Site site = Site::current());
template <StaticShape S>
Tensor<float, S> random_uniform(Graph& graph, Site site = Site::current()) {
  return Tensor<float, S>(random_uniform(graph, S::erase(), site));
}

/// In training, zeroes each element with that probability, and scales the rest up to keep the mean.
TSCHED_API Value dropout(Value x, double probability, Site site = Site::current());
template <TensorLike X>
detail::Like<X> dropout(const X& x, double probability, Site site = Site::current()) {
  static_assert(detail::RealOrErased<X>, "dropout: the elements must be real; cast the tensor");
  return detail::Like<X>(dropout(Value(x), probability, site));
}

}  // namespace tsched

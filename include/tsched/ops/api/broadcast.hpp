#pragma once

#include "tsched/graph/api.hpp"

namespace tsched {
namespace detail {

[[nodiscard]] TSCHED_API Value add_full(Graph& graph, const TensorType& type, double value, Site site);

[[nodiscard]] TSCHED_API Value add_iota(Graph& graph, const TensorType& type, int axis, Site site);

}  // namespace detail

TSCHED_API Value reshape(Value x, Dims shape, Site site = Site::current());

/// Repeats axes of extent 1, and adds leading ones.
TSCHED_API Value broadcast(Value x, Dims shape, Site site = Site::current());

template <StaticShape To, Element T, StaticShape S>
Tensor<T, To> reshape(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(To::count_fingerprint == S::count_fingerprint, "reshape: the number of elements must stay the same");
  return Tensor<T, To>(reshape(Value(x), To::erase(), site));
}

template <StaticShape To, Element T, StaticShape S>
Tensor<T, To> broadcast(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(detail::broadcasts_to<S, To>, "broadcast: each extent must be 1 or equal the new one");
  return Tensor<T, To>(broadcast(Value(x), To::erase(), site));
}

template <Element T, StaticShape S>
Tensor<T, S> full(Graph& graph, double value, Site site = Site::current()) {
  return Tensor<T, S>(detail::add_full(graph, Tensor<T, S>::type(), value, site));
}

template <Element T, StaticShape S>
Tensor<T, S> zeros(Graph& graph, Site site = Site::current()) {
  return full<T, S>(graph, 0, site);
}

/// Each element is its own coordinate along `Axis`.
template <Element T, StaticShape S, int Axis = 0>
Tensor<T, S> iota(Graph& graph, Site site = Site::current()) {
  static_assert(detail::distinct_axes<S::rank, Axis>, "iota: the shape has no such axis");
  return Tensor<T, S>(detail::add_iota(graph, Tensor<T, S>::type(), Axis, site));
}

}  // namespace tsched

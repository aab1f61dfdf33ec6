#pragma once

#include <concepts>
#include <initializer_list>
#include <ranges>
#include <vector>

#include "tsched/graph/api.hpp"

namespace tsched {
namespace detail {

[[nodiscard]] TSCHED_API Value shaped_constant(Graph& graph, const Array& flat, const Dims& shape, Site site);

}  // namespace detail

TSCHED_API Value full(Graph& graph, const TensorType& type, double value, Site site = Site::current());

TSCHED_API Value zeros(Graph& graph, const TensorType& type, Site site = Site::current());

/// Each element is its own coordinate along the axis.
TSCHED_API Value iota(Graph& graph, const TensorType& type, int axis = 0, Site site = Site::current());

/// A tensor of these elements. It lies on the device with the state, once for equal arrays, and no file holds it.
TSCHED_API Value constant(Graph& graph, Array values, Site site = Site::current());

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
  return Tensor<T, S>(full(graph, Tensor<T, S>::type(), value, site));
}

template <Element T, StaticShape S>
Tensor<T, S> zeros(Graph& graph, Site site = Site::current()) {
  return full<T, S>(graph, 0, site);
}

template <Element T, StaticShape S, int Axis = 0>
Tensor<T, S> iota(Graph& graph, Site site = Site::current()) {
  static_assert(detail::distinct_axes<S::rank, Axis>, "iota: the shape has no such axis");
  return Tensor<T, S>(iota(graph, Tensor<T, S>::type(), Axis, site));
}

/// The elements are in row-major order.
template <Element T, StaticShape S, std::ranges::forward_range Data = std::initializer_list<T>>
Tensor<T, S> constant(Graph& graph, const Data& values, Site site = Site::current()) {
  static_assert(std::same_as<std::ranges::range_value_t<Data>, T>, "constant: the data must have the element type");
  const std::vector<T> all(std::ranges::begin(values), std::ranges::end(values));
  return Tensor<T, S>(detail::shaped_constant(graph, Array(all, {std::ssize(all)}), S::erase(), site));
}

}  // namespace tsched

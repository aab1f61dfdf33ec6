#pragma once

#include <concepts>
#include <functional>
#include <utility>

#include "tsched/graph/api.hpp"

namespace tsched {
namespace detail {

/// While it lives, new nodes belong to a new checkpoint region.
class OpenRegion {
 public:
  TSCHED_API explicit OpenRegion(Graph& graph);
  OpenRegion(const OpenRegion&) = delete;
  OpenRegion& operator=(const OpenRegion&) = delete;
  TSCHED_API ~OpenRegion();

 private:
  GraphData* data_;
};

}  // namespace detail

/// The gradient of a real scalar by any real tensor. It is zero if the loss does not depend on x.
TSCHED_API Value gradient(Value loss, Value x, Site site = Site::current());
template <TensorLike Loss, TensorLike X>
detail::Like<X> gradient(const Loss& loss, const X& x, Site site = Site::current()) {
  if constexpr (TypedTensor<Loss>) static_assert(Loss::shape_type::rank == 0, "gradient: the loss must be a scalar");
  static_assert(detail::RealOrErased<Loss> && detail::RealOrErased<X>, "gradient: both tensors must be real");
  return detail::Like<X>(gradient(Value(loss), Value(x), site));
}

/// Stands for a loss that is computed outside the graph, and whose gradient by y arrives in the input `dy`. It goes
/// wherever a loss does, and those of several outputs add up. See `compile_split`.
TSCHED_API Value outside_loss(Value y, Value dy, Site site = Site::current());
template <TypedTensor Y, Real T, StaticShape S>
Tensor<float, Shape<>> outside_loss(const Y& y, const Input<T, S>& dy, Site site = Site::current()) {
  static_assert(std::same_as<T, typename Y::element_type> && detail::same_shape<S, typename Y::shape_type>,
                "outside_loss: the gradient must have its tensor's element type and shape");
  return Tensor<float, Shape<>>(outside_loss(Value(y), Value(dy), site));
}

/// x, through which no gradient flows.
TSCHED_API Value stop_gradient(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> stop_gradient(const X& x, Site site = Site::current()) {
  return detail::Like<X>(stop_gradient(Value(x), site));
}

/// Says whether the op that made x is run again for backward, or x is kept. It returns x.
TSCHED_API Value tag(Value x, Policy policy, Site site = Site::current());
template <TensorLike X>
detail::Like<X> tag(const X& x, Policy policy, Site site = Site::current()) {
  return detail::Like<X>(tag(Value(x), policy, site));
}

/// Activation checkpointing: calls `body(x, rest...)`, whose values backward rematerializes unless a tag says
/// otherwise.
template <class Body, TensorLike X, class... Rest>
  requires std::invocable<Body, const X&, Rest...>
auto checkpoint(Body&& body, const X& x, Rest&&... rest) {
  const detail::OpenRegion region(x.graph());
  return std::invoke(std::forward<Body>(body), x, std::forward<Rest>(rest)...);
}

}  // namespace tsched

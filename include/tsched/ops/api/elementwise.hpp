#pragma once

#include <concepts>
#include <type_traits>

#include "tsched/ops/api/broadcast.hpp"

namespace tsched::detail {

/// A tensor, or a number that takes the type of the tensors beside it.
struct Term {
  template <TensorLike X>
  Term(const X& x) : tensor(x) {}
  template <Number N>
  Term(N n) : number(static_cast<long double>(n)) {}

  Value tensor;
  long double number = 0;
};

/// The handle for a result like X, of a function that needs f64, f32, bf16 or fp16 elements.
template <TensorLike X>
Like<X> real_like(Value result) {
  static_assert(RealOrErased<X>, "this function needs f64, f32, bf16 or fp16 elements; cast the tensor");
  return Like<X>(result);
}

/// The handle for an elementwise result of A and B, with elements `As` unless that is void.
template <class As, class A, class B>
struct Joined {
  using type = Value;
};
template <class As, TypedTensor A, TypedTensor B>
struct Joined<As, A, B> {
  using Result = BroadcastShape<typename A::shape_type, typename B::shape_type>;
  static_assert(broadcasts_to<typename B::shape_type, Result>,
                "the operands do not broadcast: from the last axis on, extents must be equal or 1");
  static_assert(std::same_as<typename A::element_type, typename B::element_type>,
                "the operands differ in element type; cast one");
  using type = Tensor<std::conditional_t<std::is_void_v<As>, typename A::element_type, As>, Result>;
};
template <class As, TypedTensor A, Number B>
struct Joined<As, A, B> : Joined<As, A, A> {};
template <class As, Number A, TypedTensor B>
struct Joined<As, A, B> : Joined<As, B, B> {};

template <class A, class B>
concept Operands = (TensorLike<A> && (TensorLike<B> || Number<B>)) || (Number<A> && TensorLike<B>);

template <class A, class B, class As = void>
using Join = typename Joined<As, A, B>::type;

}  // namespace tsched::detail

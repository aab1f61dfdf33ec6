#pragma once

#include <concepts>

#include "tsched/ops/api/elementwise.hpp"

namespace tsched {
namespace detail {

[[nodiscard]] TSCHED_API Value comparison(Opcode opcode, const Term& a, const Term& b, Site site);

[[nodiscard]] TSCHED_API Value negation(Value x, Site site);

/// The opcode is that of a sum, a difference, a product, a quotient, a maximum or a minimum.
[[nodiscard]] TSCHED_API Value arithmetic(Opcode opcode, const Term& a, const Term& b, Site site);

[[nodiscard]] TSCHED_API Value selection(Value test, const Term& a, const Term& b, Site site);

template <class C, class X>
struct Selected {
  using type = Value;
};
template <TypedTensor C, TypedTensor X>
struct Selected<C, X> : Joined<void, X, Tensor<typename X::element_type, typename C::shape_type>> {
  static_assert(std::same_as<typename C::element_type, bool>, "where: the condition must have bool elements");
};

// What the operators call, and what ops call to pass on the user's line.

template <TensorLike X>
Like<X> negate(const X& x, Site site = Site::current()) {
  return Like<X>(negation(x, site));
}

template <class A, class B>
  requires Operands<A, B>
auto add(const A& a, const B& b, Site site = Site::current()) {
  return Join<A, B>(arithmetic(Opcode::add, a, b, site));
}

template <class A, class B>
  requires Operands<A, B>
auto subtract(const A& a, const B& b, Site site = Site::current()) {
  return Join<A, B>(arithmetic(Opcode::subtract, a, b, site));
}

template <class A, class B>
  requires Operands<A, B>
auto multiply(const A& a, const B& b, Site site = Site::current()) {
  return Join<A, B>(arithmetic(Opcode::multiply, a, b, site));
}

template <class A, class B>
  requires Operands<A, B>
auto divide(const A& a, const B& b, Site site = Site::current()) {
  static_assert(RealOrErased<A> && RealOrErased<B>, "divide: the operands must be real; cast them");
  return Join<A, B>(arithmetic(Opcode::divide, a, b, site));
}

template <class A, class B>
  requires Operands<A, B>
auto less(const A& a, const B& b, Site site = Site::current()) {
  return Join<A, B, bool>(comparison(Opcode::less, a, b, site));
}

template <class A, class B>
  requires Operands<A, B>
auto less_equal(const A& a, const B& b, Site site = Site::current()) {
  return Join<A, B, bool>(comparison(Opcode::less_equal, a, b, site));
}

}  // namespace detail

TSCHED_API Value cast(Value x, DType dtype, Site site = Site::current());

template <Element To, Element T, StaticShape S>
Tensor<To, S> cast(const Tensor<T, S>& x, Site site = Site::current()) {
  return Tensor<To, S>(cast(Value(x), dtype_of<To>, site));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto maximum(const A& a, const B& b, Site site = Site::current()) {
  return detail::Join<A, B>(detail::arithmetic(detail::Opcode::max, a, b, site));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto minimum(const A& a, const B& b, Site site = Site::current()) {
  return detail::Join<A, B>(detail::arithmetic(detail::Opcode::min, a, b, site));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto equal(const A& a, const B& b, Site site = Site::current()) {
  return detail::Join<A, B, bool>(detail::comparison(detail::Opcode::equal, a, b, site));
}

/// `a` where the condition holds, and `b` elsewhere.
template <TensorLike C, class A, class B>
  requires detail::Operands<A, B>
auto where(const C& condition, const A& a, const B& b, Site site = Site::current()) {
  using Result = typename detail::Selected<C, detail::Join<A, B>>::type;
  return Result(detail::selection(condition, a, b, site));
}

}  // namespace tsched

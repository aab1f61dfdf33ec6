#pragma once

#include <concepts>
#include <cstdint>

#include "tsched/ops/api/elementwise.hpp"

namespace tsched {
namespace detail {

[[nodiscard]] TSCHED_API Value comparison(Opcode opcode, const Term& a, const Term& b, Site site);

[[nodiscard]] TSCHED_API Value negation(Value x, Site site);

/// The opcode is that of a sum, a difference, a product, a quotient, a maximum or a minimum.
[[nodiscard]] TSCHED_API Value arithmetic(Opcode opcode, const Term& a, const Term& b, Site site);

[[nodiscard]] TSCHED_API Value selection(Value test, const Term& a, const Term& b, Site site);

[[nodiscard]] TSCHED_API Value clamped(Value x, const Term& low, const Term& high, Site site);

/// The opcode is that of the maximum or the minimum that enforces the bound.
[[nodiscard]] TSCHED_API Value clamped_on_one_side(Opcode opcode, Value x, const Term& bound, Site site);

enum class Connective : std::uint8_t { both, either, just_one };

[[nodiscard]] TSCHED_API Value connected(Connective how, const Term& a, const Term& b, Site site);

/// The handle for a result of logic.
template <class Handle>
Handle truth(Value result) {
  if constexpr (TypedTensor<Handle>) {
    static_assert(std::same_as<typename Handle::element_type, bool>,
                  "logic needs bool elements; compare or cast the tensor");
  }
  return Handle(result);
}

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

TSCHED_API Value logical_not(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> logical_not(const X& x, Site site = Site::current()) {
  return detail::truth<detail::Like<X>>(logical_not(Value(x), site));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto not_equal(const A& a, const B& b, Site site = Site::current()) {
  return logical_not(tsched::equal(a, b, site), site);
}

template <class A, class B>
  requires detail::Operands<A, B>
auto logical_and(const A& a, const B& b, Site site = Site::current()) {
  return detail::truth<detail::Join<A, B>>(detail::connected(detail::Connective::both, a, b, site));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto logical_or(const A& a, const B& b, Site site = Site::current()) {
  return detail::truth<detail::Join<A, B>>(detail::connected(detail::Connective::either, a, b, site));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto logical_xor(const A& a, const B& b, Site site = Site::current()) {
  return detail::truth<detail::Join<A, B>>(detail::connected(detail::Connective::just_one, a, b, site));
}

/// `minimum(maximum(x, low), high)`, except that x gets the whole gradient where it equals a bound.
template <TensorLike X, detail::Operand A, detail::Operand B>
auto clamp(const X& x, const A& low, const B& high, Site site = Site::current()) {
  return detail::Join<detail::Join<X, A>, B>(detail::clamped(x, low, high, site));
}

template <TensorLike X, detail::Operand A>
auto clamp_min(const X& x, const A& low, Site site = Site::current()) {
  return detail::Join<X, A>(detail::clamped_on_one_side(detail::Opcode::max, x, low, site));
}

template <TensorLike X, detail::Operand B>
auto clamp_max(const X& x, const B& high, Site site = Site::current()) {
  return detail::Join<X, B>(detail::clamped_on_one_side(detail::Opcode::min, x, high, site));
}

/// `a` where the condition holds, and `b` elsewhere.
template <TensorLike C, class A, class B>
  requires detail::Operands<A, B>
auto where(const C& condition, const A& a, const B& b, Site site = Site::current()) {
  using Result = typename detail::Selected<C, detail::Join<A, B>>::type;
  return Result(detail::selection(condition, a, b, site));
}

}  // namespace tsched

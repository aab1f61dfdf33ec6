#pragma once

#include <cstdint>

#include "tsched/ops/api/arithmetic.hpp"

namespace tsched {
namespace detail {

enum class Towards : std::uint8_t { zero, negative_infinity };

[[nodiscard]] TSCHED_API Value whole_quotient(Towards rounding, const Term& a, const Term& b, Site site);

[[nodiscard]] TSCHED_API Value left_over(Towards rounding, const Term& a, const Term& b, Site site);

}  // namespace detail

// These keep the element type, and leave integers as they are.

TSCHED_API Value floor(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> floor(const X& x, Site site = Site::current()) {
  return detail::Like<X>(floor(Value(x), site));
}

TSCHED_API Value ceil(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> ceil(const X& x, Site site = Site::current()) {
  return detail::Like<X>(ceil(Value(x), site));
}

TSCHED_API Value trunc(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> trunc(const X& x, Site site = Site::current()) {
  return detail::Like<X>(trunc(Value(x), site));
}

/// A half goes to the even neighbour.
TSCHED_API Value round(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> round(const X& x, Site site = Site::current()) {
  return detail::Like<X>(round(Value(x), site));
}

// Between integers, a divisor of 0 is an error, as from `fail_if`.

/// The quotient rounded down: Python's `//`.
template <class A, class B>
  requires detail::Operands<A, B>
auto floor_divide(const A& a, const B& b, Site site = Site::current()) {
  return detail::Join<A, B>(detail::whole_quotient(detail::Towards::negative_infinity, a, b, site));
}

/// What `floor_divide` leaves, which has the sign of `b`: Python's `%`.
template <class A, class B>
  requires detail::Operands<A, B>
auto remainder(const A& a, const B& b, Site site = Site::current()) {
  return detail::Join<A, B>(detail::left_over(detail::Towards::negative_infinity, a, b, site));
}

/// The quotient rounded towards zero, as C++ divides integers.
template <class A, class B>
  requires detail::Operands<A, B>
auto trunc_divide(const A& a, const B& b, Site site = Site::current()) {
  return detail::Join<A, B>(detail::whole_quotient(detail::Towards::zero, a, b, site));
}

/// What `trunc_divide` leaves, which has the sign of `a`.
template <class A, class B>
  requires detail::Operands<A, B>
auto fmod(const A& a, const B& b, Site site = Site::current()) {
  return detail::Join<A, B>(detail::left_over(detail::Towards::zero, a, b, site));
}

}  // namespace tsched

#pragma once

#include "tsched/ops/api/arithmetic.hpp"

namespace tsched {
namespace detail {

[[nodiscard]] TSCHED_API Value power(const Term& base, Value exponent, Site site);

}  // namespace detail

TSCHED_API Value exp(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> exp(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(exp(Value(x), site));
}

TSCHED_API Value log(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> log(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(log(Value(x), site));
}

/// log(1 + x) and exp(x) - 1, which keep their digits near 0.
TSCHED_API Value log1p(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> log1p(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(log1p(Value(x), site));
}

TSCHED_API Value expm1(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> expm1(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(expm1(Value(x), site));
}

TSCHED_API Value erf(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> erf(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(erf(Value(x), site));
}

TSCHED_API Value sqrt(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> sqrt(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(sqrt(Value(x), site));
}

TSCHED_API Value rsqrt(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> rsqrt(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(rsqrt(Value(x), site));
}

TSCHED_API Value pow(Value x, double exponent, Site site = Site::current());
template <TensorLike X>
detail::Like<X> pow(const X& x, double exponent, Site site = Site::current()) {
  return detail::real_like<X>(pow(Value(x), exponent, site));
}

template <detail::Operand A, TensorLike B>
auto pow(const A& base, const B& exponent, Site site = Site::current()) {
  return detail::real_like<detail::Join<A, B>>(detail::power(base, exponent, site));
}

TSCHED_API Value abs(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> abs(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(abs(Value(x), site));
}

TSCHED_API Value sin(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> sin(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(sin(Value(x), site));
}

TSCHED_API Value cos(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> cos(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(cos(Value(x), site));
}

}  // namespace tsched

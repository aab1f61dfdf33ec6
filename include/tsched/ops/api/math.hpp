#pragma once

#include "tsched/ops/api/arithmetic.hpp"

namespace tsched {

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

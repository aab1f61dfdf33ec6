#pragma once

#include <string_view>

#include "tsched/ops/arithmetic.hpp"

namespace tsched {
namespace detail {

struct Exp {
  static constexpr std::string_view name = "exp";
  Scalar operator()(Scalar x) const { return exp(x); }
  static Values gradient(const Backward& b) { return {b.grad() * b.result()}; }
};

struct Log {
  static constexpr std::string_view name = "log";
  Scalar operator()(Scalar x) const { return log(x); }
  static Values gradient(const Backward& b) { return {b.grad() / b.input()}; }
};

struct Sqrt {
  static constexpr std::string_view name = "sqrt";
  Scalar operator()(Scalar x) const { return sqrt(x); }
  static Values gradient(const Backward& b) { return {b.grad() / (2 * b.result())}; }
};

struct Rsqrt {
  static constexpr std::string_view name = "rsqrt";
  Scalar operator()(Scalar x) const { return rsqrt(x); }
  static Values gradient(const Backward& b) { return {b.grad() * b.result() / (-2 * b.input())}; }
};

struct Pow {
  static constexpr std::string_view name = "pow";
  double exponent = 1;

  bool operator==(const Pow&) const = default;
  Scalar operator()(Scalar x) const { return exponent == 2 ? x * x : pow(x, x.literal(exponent)); }
  [[nodiscard]] Values gradient(const Backward& b) const {
    return {exponent == 0 ? Value{} : b.grad() * (exponent * map(Pow{exponent - 1}, b.input()))};
  }
};

struct Abs {
  static constexpr std::string_view name = "abs";
  Scalar operator()(Scalar x) const { return abs(x); }
  /// A product, so that a gradient that is not finite never becomes 0.
  static Values gradient(const Backward& b) {
    const DType type = b.input().dtype();
    return {b.grad() * (cast(b.input() > 0, type) - cast(b.input() < 0, type))};
  }
};

struct Sin {
  static constexpr std::string_view name = "sin";
  Scalar operator()(Scalar x) const { return sin(x); }
  static Values gradient(const Backward& b);
};

struct Cos {
  static constexpr std::string_view name = "cos";
  Scalar operator()(Scalar x) const { return cos(x); }
  static Values gradient(const Backward& b) { return {-(b.grad() * map(Sin{}, b.input()))}; }
};

inline Values Sin::gradient(const Backward& b) { return {b.grad() * map(Cos{}, b.input())}; }

}  // namespace detail

template <TensorLike X>
detail::Like<X> exp(const X& x, Site site = Site::current()) {
  return detail::map_real(detail::Exp{}, x, site);
}

template <TensorLike X>
detail::Like<X> log(const X& x, Site site = Site::current()) {
  return detail::map_real(detail::Log{}, x, site);
}

template <TensorLike X>
detail::Like<X> sqrt(const X& x, Site site = Site::current()) {
  return detail::map_real(detail::Sqrt{}, x, site);
}

template <TensorLike X>
detail::Like<X> rsqrt(const X& x, Site site = Site::current()) {
  return detail::map_real(detail::Rsqrt{}, x, site);
}

template <TensorLike X>
detail::Like<X> pow(const X& x, double exponent, Site site = Site::current()) {
  return detail::map_real(detail::Pow{exponent}, x, site);
}

template <TensorLike X>
detail::Like<X> abs(const X& x, Site site = Site::current()) {
  return detail::map_real(detail::Abs{}, x, site);
}

template <TensorLike X>
detail::Like<X> sin(const X& x, Site site = Site::current()) {
  return detail::map_real(detail::Sin{}, x, site);
}

template <TensorLike X>
detail::Like<X> cos(const X& x, Site site = Site::current()) {
  return detail::map_real(detail::Cos{}, x, site);
}

}  // namespace tsched

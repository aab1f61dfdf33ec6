#pragma once

#include <numbers>
#include <string_view>

#include "tsched/ops/api/math.hpp"
#include "tsched/ops/arithmetic.hpp"

namespace tsched::detail {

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

struct Log1p {
  static constexpr std::string_view name = "log1p";
  Scalar operator()(Scalar x) const { return log1p(x); }
  static Values gradient(const Backward& b) { return {b.grad() / (b.input() + 1)}; }
};

struct Expm1 {
  static constexpr std::string_view name = "expm1";
  Scalar operator()(Scalar x) const { return expm1(x); }
  static Values gradient(const Backward& b) { return {b.grad() * map(Exp{}, b.input())}; }
};

struct Erf {
  static constexpr std::string_view name = "erf";
  Scalar operator()(Scalar x) const { return erf(x); }
  static Values gradient(const Backward& b) {
    const Value x = widen(b.input());
    return {cast(widen(b.grad()) * (2 * std::numbers::inv_sqrtpi * map(Exp{}, -(x * x))), b.input().dtype())};
  }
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

/// With a tensor as the exponent.
struct Power {
  static constexpr std::string_view name = "pow";
  Scalar operator()(Scalar base, Scalar exponent) const { return pow(base, exponent); }
  /// Where the power is constant along an operand, its slope is 0, though the formula gives 0 times infinity.
  static Values gradient(const Backward& b) {
    const Value x = widen(b.input(0));
    const Value y = widen(b.input(1));
    const Value by_base = where(equal(y, 0), 0, widen(b.grad()) * (y * combine(Power{}, x, y - 1, {})));
    const Value by_exponent = widen(b.grad()) * where(equal(x, 0) & (y >= 0), 0, widen(b.result()) * map(Log{}, x));
    return {cast(by_base, b.grad().dtype()), cast(by_exponent, b.grad().dtype())};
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

}  // namespace tsched::detail

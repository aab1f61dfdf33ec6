#pragma once

#include <cmath>
#include <numbers>
#include <string_view>

#include "tsched/ops/api/activations.hpp"
#include "tsched/ops/arithmetic.hpp"

namespace tsched::detail {

/// The gradient times a function's slope, as one formula, so that 16-bit tensors are rounded once.
template <class Function>
  requires requires(Scalar x) { Function::slope(x); }
struct Chain {
  static constexpr std::string_view name = "activation gradient";
  Scalar operator()(Scalar grad, Scalar x) const { return grad * Function::slope(x); }
  static Values of(const Backward& b, Value x) { return {zip(Chain{}, {b.grad(), x}, x.dtype())}; }
};

struct Relu {
  static constexpr std::string_view name = "relu";
  Scalar operator()(Scalar x) const { return maximum(x, 0); }
  /// It passes at NaN, so that an overflow shows in the gradients.
  static Values gradient(const Backward& b) { return {where(b.input() <= 0, 0, b.grad())}; }
};

struct Relu6 {
  struct Clips {
    static constexpr std::string_view name = "relu6 mask";
    Scalar operator()(Scalar x) const { return x <= 0 || x >= 6; }
  };
  static constexpr std::string_view name = "relu6";
  Scalar operator()(Scalar x) const { return minimum(maximum(x, 0), 6); }
  static Values gradient(const Backward& b) { return {where(zip(Clips{}, {b.input()}, DType::boolean), 0, b.grad())}; }
};

struct LeakyRelu {
  static constexpr std::string_view name = "leaky_relu";
  double slope = 0;

  bool operator==(const LeakyRelu&) const = default;
  Scalar operator()(Scalar x) const { return where(x > 0, x, x * slope); }
  [[nodiscard]] Values gradient(const Backward& b) const { return {where(b.input() > 0, b.grad(), b.grad() * slope)}; }
};

struct Sigmoid {
  static constexpr std::string_view name = "sigmoid";
  /// A 16-bit result cannot tell the quick functions from the exact ones, which take four times the instructions.
  Scalar operator()(Scalar x) const {
    return is_half(x.dtype()) ? quick_reciprocal(1 + quick_exp2(x * -std::numbers::log2e)) : 1 / (1 + exp(-x));
  }
  static Scalar slope(Scalar y) { return y * (1 - y); }
  static Values gradient(const Backward& b) { return Chain<Sigmoid>::of(b, b.result()); }
};

struct Tanh {
  static constexpr std::string_view name = "tanh";
  Scalar operator()(Scalar x) const { return tanh(x); }
  static Scalar slope(Scalar y) { return 1 - y * y; }
  static Values gradient(const Backward& b) { return Chain<Tanh>::of(b, b.result()); }
};

struct Silu {
  static constexpr std::string_view name = "silu";
  static Scalar gate(Scalar x) { return Sigmoid{}(x); }
  Scalar operator()(Scalar x) const { return x * gate(x); }
  static Scalar slope(Scalar x) { return gate(x) * fma(x, 1 - gate(x), x.literal(1)); }
  static Values gradient(const Backward& b) { return Chain<Silu>::of(b, b.input()); }
};

struct Softplus {
  static constexpr std::string_view name = "softplus";
  SoftplusOptions options;

  bool operator==(const Softplus&) const = default;
  Scalar operator()(Scalar x) const {
    return where(x * options.beta > options.threshold, x, softplus(x * options.beta) / options.beta);
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    const Value scaled = widen(b.input()) * options.beta;
    return {
        where(scaled > options.threshold, b.grad(), cast(widen(b.grad()) * map(Sigmoid{}, scaled), b.grad().dtype()))};
  }
};

struct Gelu {
  static constexpr std::string_view name = "gelu";
  static constexpr double peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

  /// The normal density.
  static Scalar bell(Scalar x) {
    if (!is_half(x.dtype())) return peak * exp(-0.5 * x * x);
    return quick_exp2(fma(x * (-0.5 * std::numbers::log2e), x, x.literal(std::log2(peak))));
  }

  /// For 16 bits, a polynomial is fitted to the logarithm of the tail. Up to 4, the tail is then right to 1 part in
  /// 10,000, and beyond that to 1e-8.
  static Scalar below(Scalar x) {
    if (!is_half(x.dtype())) return 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2)));
    Scalar series = x.literal(-0.000369947773);
    for (const double factor : {0.00630513168, -0.0498480719, -0.461891906, -1.15030039, -1.0})
      series = fma(series, abs(x), x.literal(factor));
    const Scalar tail = quick_exp2(series);
    return where(x < 0, tail, 1 - tail);
  }

  Scalar operator()(Scalar x) const { return x * below(x); }
  static Scalar slope(Scalar x) { return fma(x, bell(x), below(x)); }
  static Values gradient(const Backward& b) { return Chain<Gelu>::of(b, b.input()); }
};

/// x (1 + tanh u) / 2 with u = sqrt(2 / pi) (x + 0.044715 x^3). That is x sigmoid(2u), which takes far less work.
struct TanhGelu {
  static constexpr std::string_view name = "gelu_tanh";
  static constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double cubic = 0.044715 * linear;

  static Scalar polynomial(Scalar x, double square, double constant) {
    return fma(x * x, x.literal(square), x.literal(constant));
  }
  static Scalar gate(Scalar x) {
    constexpr double rate = -std::numbers::log2e;
    return quick_reciprocal(1 + quick_exp2(x * polynomial(x, rate * cubic, rate * linear)));
  }

  Scalar operator()(Scalar x) const { return x * gate(x); }
  static Scalar slope(Scalar x) { return fma(x * gate(x) * (1 - gate(x)), polynomial(x, 3 * cubic, linear), gate(x)); }
  static Values gradient(const Backward& b) { return Chain<TanhGelu>::of(b, b.input()); }
};

}  // namespace tsched::detail

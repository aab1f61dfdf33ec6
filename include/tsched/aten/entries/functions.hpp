#pragma once

#include <cmath>
#include <numbers>

#include "tsched/aten/entries/common.hpp"
#include "tsched/aten/entries/elements.hpp"
#include "tsched/ops/api/activations.hpp"
#include "tsched/ops/api/math.hpp"

namespace tsched::detail::entries {

/// The angle of a point whose x is not negative. Three halvings bring it to where the series of atan is short.
[[nodiscard]] inline Value angle_of(Value y, Value x) {
  for (int i = 0; i < 3; ++i) x = x + sqrt(x * x + y * y);
  const Value slope = y / x;
  Value series = filled(slope, 0);
  for (int n = slope.dtype() == DType::f64 ? 23 : 9; n > 0; n -= 2) series = 1.0 / n - series * (slope * slope);
  return series * slope * 8;
}

inline Value atan2_entry(Call& c) {
  const Value y = wide(c);
  const Value x = wide(c, "other");
  const Value larger = stop_gradient(maximum(abs(x), abs(y)));
  const Value is_origin = tsched::equal(larger, 0);
  const auto shrunk = [&](Value each) {
    return where(is_infinite(each), clamp(each, -1, 1),
                 where(is_origin, stop_gradient(each), each / where(is_origin, 1, larger)));
  };
  const Value is_left = has_minus_sign(x);
  const Value angle = angle_of(shrunk(y), where(is_origin, 1, shrunk(where(is_left, -x, x))));
  return where(is_left, where(has_minus_sign(y), -std::numbers::pi - angle, std::numbers::pi - angle), angle);
}

/// Far out, 1 - erf has no digits left, and a continued fraction is short.
[[nodiscard]] inline Value complementary_erf(Value x) {
  constexpr double far = 4;
  const Value tail = clamp(x, far, 30);
  Value fraction = tail;
  for (int n = 16; n > 0; --n) fraction = tail + n * 0.5 / fraction;
  return where(x > far, exp(-tail * tail) * std::numbers::inv_sqrtpi / fraction, 1 - erf(x));
}

/// Stirling's series, eight steps further on, and reflected for negative numbers.
[[nodiscard]] inline Value log_gamma(Value given_x) {
  constexpr int steps = 8;
  const Value is_negative = given_x < 0;
  const Value x = where(is_negative, 1 - given_x, given_x);
  const Value z = x + steps;
  const Value r = 1 / (z * z);
  const Value series = (1.0 / 12 - r * (1.0 / 360 - r * (1.0 / 1260 - r * (1.0 / 1680 - r / 1188)))) / z;
  Value y = (z - 0.5) * log(z) - z + std::log(2 * std::numbers::pi) / 2 + series;
  for (int i = 0; i < steps; ++i) y = y - log(x + i);
  const Value sine = sin(std::numbers::pi * where(is_negative, given_x - floor(given_x), 0.5));
  return where(is_infinite(given_x), HUGE_VAL, where(is_negative, log(std::numbers::pi / sine) - y, y));
}

/// The derivative of `log_gamma`, found in the same way.
[[nodiscard]] inline Value digamma(Value given_x) {
  constexpr int steps = 8;
  const Value is_negative = given_x < 0;
  const Value x = where(is_negative, 1 - given_x, given_x);
  const Value z = x + steps;
  const Value r = 1 / (z * z);
  Value y = log(z) - 0.5 / z - r * (1.0 / 12 - r * (1.0 / 120 - r * (1.0 / 252 - r * (1.0 / 240 - r / 132))));
  for (int i = 0; i < steps; ++i) y = y - 1 / (x + i);
  const Value angle = std::numbers::pi * where(is_negative, given_x - floor(given_x), 0.5);
  return where(is_negative, where(angle > 0, y - std::numbers::pi * cos(angle) / sin(angle), NAN), y);
}

/// Newton's steps on erf, from Winitzki's estimate. The last of them gives the gradient.
[[nodiscard]] inline Value inverse_erf(Value y) {
  constexpr double a = 0.147;
  const Value sign = where(y < 0, -1, filled(y, 1));
  const Value rest = 1 - y * sign;
  const Value logarithm = log(rest * (2 - rest));
  const Value middle = 2 / (std::numbers::pi * a) + logarithm / 2;
  Value x = sqrt(maximum(sqrt(middle * middle - logarithm / a) - middle, 0));
  for (int i = 0; i < 4; ++i) {
    x = stop_gradient(x);
    x = x + (y * sign - erf(x)) * exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  }
  return where(tsched::equal(rest, 0), HUGE_VAL, x) * sign;
}

/// x log y, which is 0 where x is.
[[nodiscard]] inline Value times_log(Value x, Value y) {
  return x * log(where(logical_and(tsched::equal(x, 0), logical_or(y <= 0, is_infinite(y))), 1, y));
}

[[nodiscard]] inline Value log_add_exp(Value a, Value b) {
  return maximum(a, b) + log1p(exp(-abs(where(tsched::equal(a, b), 0, a - b))));
}

inline void add_functions(Table& table) {
  // clang-format off
  add_rows(table, {
    {"exp", [](Call& c) { return exp(given(c)); }},
    {"exp2 special_exp2", [](Call& c) { return pow(2, given(c)); }},
    {"expm1 special_expm1", [](Call& c) { return expm1(given(c)); }},
    {"log", [](Call& c) { return log(given(c)); }},
    {"log1p special_log1p", [](Call& c) { return log1p(given(c)); }},
    // In f64 these are exact at whole powers, which models round to find a bucket.
    {"log2", [](Call& c) { return log(c.operand("self", DType::f64)) / std::numbers::ln2; }},
    {"log10", [](Call& c) { return log(c.operand("self", DType::f64)) / std::numbers::ln10; }},
    {"sqrt", [](Call& c) { return sqrt(given(c)); }},
    {"rsqrt", [](Call& c) { return rsqrt(given(c)); }},
    {"sin", [](Call& c) { return sin(given(c)); }},
    {"cos", [](Call& c) { return cos(given(c)); }},
    {"tan", [](Call& c) { return sin(wide(c)) / cos(wide(c)); }},
    {"atan arctan", [](Call& c) { return angle_of(clamp(wide(c), -1e18, 1e18), filled(wide(c), 1)); }},
    {"asin arcsin", [](Call& c) { return angle_of(wide(c), sqrt((1 - wide(c)) * (1 + wide(c)))); }},
    {"acos arccos", [](Call& c) { return 2 * angle_of(sqrt(1 - wide(c)), sqrt(1 + wide(c))); }},
    {"sinh", [](Call& c) { return (expm1(wide(c)) - expm1(-wide(c))) / 2; }},
    {"cosh", [](Call& c) { return (exp(wide(c)) + exp(-wide(c))) / 2; }},
    {"tanh", [](Call& c) { return tanh(given(c)); }},
    {"atanh arctanh", [](Call& c) { return (log1p(wide(c)) - log1p(-wide(c))) / 2; }},
    {"erf special_erf", [](Call& c) { return erf(given(c)); }},
    {"asinh arcsinh", [](Call& c) {
      const Value sign = where(wide(c) < 0, -1, filled(wide(c), 1));
      const Value x = wide(c) * sign;
      const Value finite = clamp_max(x, 1e18);
      return log1p(x + x * (finite / (1 + sqrt(finite * finite + 1)))) * sign;
    }},
    {"acosh arccosh", [](Call& c) { return log1p(wide(c) - 1 + sqrt(wide(c) - 1) * sqrt(wide(c) + 1)); }},
    {"atan2 arctan2", atan2_entry},
    {"hypot", [](Call& c) {
      const Value x = c.operand("self", DType::f64);
      const Value y = c.operand("other", DType::f64);
      return where(logical_or(is_infinite(x), is_infinite(y)), HUGE_VAL, sqrt(x * x + y * y));
    }},
    {"deg2rad", [](Call& c) { return wide(c) * (std::numbers::pi / 180); }},
    {"rad2deg", [](Call& c) { return wide(c) * (180 / std::numbers::pi); }},
    {"sinc special_sinc", [](Call& c) {
      const Value angle = where(tsched::equal(wide(c), 0), 1, wide(c) * std::numbers::pi);
      return where(tsched::equal(wide(c), 0), 1, sin(angle) / angle);
    }},
    {"erfc special_erfc", [](Call& c) { return complementary_erf(c.operand("self", DType::f64)); }},
    {"special_ndtr", [](Call& c) { return (1 + erf(wide(c) / std::numbers::sqrt2)) / 2; }},
    {"lgamma special_gammaln", [](Call& c) { return log_gamma(c.operand("self", DType::f64)); }},
    {"digamma special_digamma special_psi", [](Call& c) { return digamma(c.operand("self", DType::f64)); }},
    {"erfinv special_erfinv", [](Call& c) { return inverse_erf(c.operand("self", DType::f64)); }},
    {"logit special_logit", [](Call& c) {
      const double eps = c.number("eps", -1);
      const Value x = eps < 0 ? wide(c) : where(wide(c) < eps, eps, clamp_max(wide(c), 1 - eps));
      return log(x) - log1p(-x);
    }},
    {"xlogy special_xlogy", [](Call& c) { return times_log(wide(c), wide(c, "other")); }},
    {"special_entr", [](Call& c) { return where(wide(c) < 0, -HUGE_VAL, -times_log(wide(c), wide(c))); }},
    {"logaddexp", [](Call& c) { return log_add_exp(wide(c), wide(c, "other")); }},
    {"logaddexp2", [](Call& c) {
      return log_add_exp(wide(c) * std::numbers::ln2, wide(c, "other") * std::numbers::ln2) / std::numbers::ln2;
    }},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries

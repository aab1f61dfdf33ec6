#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <numbers>
#include <tuple>

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/activations.hpp"
#include "tsched/ops/api/math.hpp"
#include "tsched/ops/api/reduce.hpp"
#include "tsched/ops/api/rounding.hpp"

namespace tsched::detail::entries {

/// Calls `op` on "self" and "other" in the result's type. Beside reals a number stays one, and keeps its precision.
template <std::invocable<Value, Value> Op>
[[nodiscard]] Value binary(Call& c, Op op) {
  if (is_real(c.result().dtype) && is_literal(c, "other")) return op(given(c), c.number("other"));
  return op(given(c), given(c, "other"));
}

[[nodiscard]] inline Value scaled(Value x, double factor) { return factor == 1 ? x : x * factor; }
[[nodiscard]] inline double scaled(double x, double factor) { return x * factor; }

/// PyTorch's common type: a higher kind wins, then a tensor with axes over a scalar, then the wider type.
[[nodiscard]] inline DType promoted(Value a, Value b) {
  const auto standing = [](Value x) { return std::tuple(is_real(x.dtype()), is_integer(x.dtype()), x.rank() > 0); };
  if (standing(a) != standing(b)) return (standing(a) > standing(b) ? a : b).dtype();
  if (bits_of(a.dtype()) != bits_of(b.dtype())) return (bits_of(a.dtype()) > bits_of(b.dtype()) ? a : b).dtype();
  return a.dtype() == b.dtype() ? a.dtype() : is_real(a.dtype()) ? DType::f32 : DType::i16;
}

template <std::invocable<Value, Value> Op>
[[nodiscard]] Value compared(Call& c, Op op) {
  const Value a = c.tensor();
  const bool is_whole = std::holds_alternative<Extent>(c.argument("other"));
  if (is_literal(c, "other")) return is_whole ? op(a, c.integer("other")) : op(a, c.number("other"));
  const Value b = is_whole ? c.operand("other", DType::i64) : c.tensor("other");
  return op(cast(a, promoted(a, b)), cast(b, promoted(a, b)));
}

/// Applies logic to truths, or to each bit of integers.
[[nodiscard]] inline Value bitwise(Call& c, Value (*logic)(Value, Value)) {
  if (c.result().dtype == DType::boolean) return logic(truths(c), truths(c, "other"));
  std::vector<std::int64_t> powers(63);
  for (std::size_t i = 0; i < powers.size(); ++i) powers[i] = std::int64_t{1} << i;
  const Value weights = constant(c.graph(), Array(powers, {63}));
  const auto bits = [&](Value x) { return remainder(floor_divide(unsqueezed(x, x.rank()), weights), 2) > 0; };
  const Value a = c.operand("self", DType::i64);
  const Value b = c.operand("other", DType::i64);
  const Value low = sum(where(logic(bits(a), bits(b)), weights, 0), {-1});
  return where(logic(a < 0, b < 0), low - sum(weights, {}) - 1, low);
}

inline Value bits_and(Call& c) {
  return bitwise(c, [](Value a, Value b) { return logical_and(a, b); });
}
inline Value bits_or(Call& c) {
  return bitwise(c, [](Value a, Value b) { return logical_or(a, b); });
}
inline Value bits_xor(Call& c) {
  return bitwise(c, [](Value a, Value b) { return logical_xor(a, b); });
}

inline Value quotient_entry(Call& c) {
  const std::string mode = c.text("rounding_mode", "");
  if (mode.empty()) return binary(c, [](Value a, auto b) { return a / b; });
  if (mode != "floor" && mode != "trunc") fail("the rounding mode '", mode, "' is not supported");
  return binary(c, [&](Value a, auto b) { return mode == "floor" ? floor_divide(a, b) : trunc_divide(a, b); });
}

inline Value power_entry(Call& c) {
  const bool is_whole = !is_real(c.result().dtype);
  if (is_whole) return round(pow(c.operand("self", DType::f64), c.operand("exponent", DType::f64)));
  if (!is_literal(c, "exponent")) return pow(wide(c), wide(c, "exponent"));
  const double exponent = c.number("exponent");
  if (exponent == 3) return wide(c) * wide(c) * wide(c);
  return exponent == 0.5 ? sqrt(given(c)) : exponent == -0.5 ? rsqrt(given(c)) : pow(given(c), exponent);
}

inline Value clamp_entry(Call& c) {
  const Value low = optional(c, "min");
  const Value high = optional(c, "max");
  return low && high ? clamp(given(c), low, high) : low ? clamp_min(given(c), low) : clamp_max(given(c), high);
}

[[nodiscard]] inline Value is_nan(Value x) { return not_equal(x, x); }
[[nodiscard]] inline Value is_infinite(Value x) {
  return logical_or(tsched::equal(x, HUGE_VAL), tsched::equal(x, -HUGE_VAL));
}
[[nodiscard]] inline Value magnitude(Value x) { return is_real(x.dtype()) ? abs(x) : where(x < 0, -x, x); }

/// The angle of a point whose x is not negative. Three halvings bring it to where the series of atan is short.
[[nodiscard]] inline Value angle_of(Value y, Value x) {
  for (int i = 0; i < 3; ++i) x = x + sqrt(x * x + y * y);
  const Value slope = y / x;
  Value series = filled(slope, 0);
  for (int n = slope.dtype() == DType::f64 ? 23 : 9; n > 0; n -= 2) series = 1.0 / n - series * (slope * slope);
  return series * slope * 8;
}

inline Value nan_to_num_entry(Call& c) {
  const Value x = given(c);
  if (!is_real(x.dtype())) return x;
  const auto stand_in = [&](std::string_view name, double usual) {
    return c.with(name, c.number(name, usual)).operand(name, x.dtype());
  };
  constexpr double largest = std::numeric_limits<double>::max();
  const Value finite =
      where(is_infinite(x), where(x > 0, stand_in("posinf", largest), stand_in("neginf", -largest)), x);
  return where(is_nan(x), stand_in("nan", 0), finite);
}

inline void add_arithmetic(Table& table) {
  // clang-format off
  add_rows(table, {
    {"add", [](Call& c) {
      if (c.result().dtype == DType::boolean) return bits_or(c);
      return binary(c, [&](Value a, auto b) { return a + scaled(b, c.number("alpha", 1)); });
    }},
    {"sub subtract", [](Call& c) {
      return binary(c, [&](Value a, auto b) { return a - scaled(b, c.number("alpha", 1));
      });
    }},
    {"rsub", [](Call& c) {
      return binary(c, [&](Value a, auto b) { return b - scaled(a, c.number("alpha", 1));
      });
    }},
    {"mul multiply", [](Call& c) {
      return c.result().dtype == DType::boolean ? bits_and(c) : binary(c, [](Value a, auto b) { return a * b; });
    }},
    {"div divide true_divide", quotient_entry},
    {"floor_divide", [](Call& c) {
      return binary(c, [](Value a, auto b) { return floor_divide(a, b);
      });
    }},
    {"remainder", [](Call& c) { return remainder(given(c), given(c, "other")); }},
    {"fmod", [](Call& c) { return fmod(given(c), given(c, "other")); }},
    {"pow", power_entry},
    {"square", [](Call& c) { return given(c) * given(c); }},
    {"neg negative", [](Call& c) { return -given(c); }},
    {"reciprocal", [](Call& c) { return 1 / given(c); }},
    {"abs absolute", [](Call& c) { return magnitude(given(c)); }},
    {"sign sgn", [](Call& c) { return cast(given(c) > 0, DType::i32) - cast(given(c) < 0, DType::i32); }},
    {"maximum max.other", [](Call& c) { return maximum(given(c), given(c, "other")); }},
    {"minimum min.other", [](Call& c) { return minimum(given(c), given(c, "other")); }},
    {"clamp clip clamp_min clamp_max", clamp_entry},
    {"addcmul", [](Call& c) {
      return given(c) + scaled(given(c, "tensor1"), c.number("value", 1)) * given(c, "tensor2");
    }},
    {"addcdiv", [](Call& c) {
      return wide(c) + scaled(wide(c, "tensor1"), c.number("value", 1)) / wide(c, "tensor2");
    }},
    {"lerp", [](Call& c) {
      const Value weight = wide(c, "weight");
      const Value distance = wide(c, "end") - wide(c);
      return where(abs(weight) < 0.5, wide(c) + weight * distance, wide(c, "end") - distance * (1 - weight));
    }},
    {"floor", [](Call& c) { return floor(given(c)); }},
    {"ceil", [](Call& c) { return ceil(given(c)); }},
    {"trunc fix", [](Call& c) { return trunc(given(c)); }},
    {"frac", [](Call& c) { return given(c) - trunc(given(c)); }},
    {"round", [](Call& c) {
      const double decimals = c.number("decimals", 0);
      const double unit = std::pow(10, std::abs(decimals));
      if (decimals == 0) return round(given(c));
      return decimals > 0 ? round(wide(c) * unit) / unit : round(wide(c) / unit) * unit;
    }},
    {"nan_to_num", nan_to_num_entry},
  });
  // clang-format on
}

inline void add_functions(Table& table) {
  // clang-format off
  add_rows(table, {
    {"exp", [](Call& c) { return exp(given(c)); }},
    {"exp2", [](Call& c) { return pow(2, given(c)); }},
    {"expm1", [](Call& c) { return expm1(given(c)); }},
    {"log", [](Call& c) { return log(given(c)); }},
    {"log1p", [](Call& c) { return log1p(given(c)); }},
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
    {"logaddexp", [](Call& c) {
      const Value a = wide(c);
      const Value b = wide(c, "other");
      return maximum(a, b) + log1p(exp(-abs(where(tsched::equal(a, b), 0, a - b))));
    }},
  });
  // clang-format on
}

inline void add_logic(Table& table) {
  // clang-format off
  add_rows(table, {
    {"eq", [](Call& c) {
      return compared(c, [](Value a, auto b) { return tsched::equal(a, b);
      });
    }},
    {"ne not_equal", [](Call& c) {
      return compared(c, [](Value a, auto b) { return not_equal(a, b);
      });
    }},
    {"lt less", [](Call& c) {
      return compared(c, [](Value a, auto b) { return a < b;
      });
    }},
    {"le less_equal", [](Call& c) {
      return compared(c, [](Value a, auto b) { return a <= b;
      });
    }},
    {"gt greater", [](Call& c) {
      return compared(c, [](Value a, auto b) { return a > b;
      });
    }},
    {"ge greater_equal", [](Call& c) {
      return compared(c, [](Value a, auto b) { return a >= b;
      });
    }},
    {"logical_and", [](Call& c) { return logical_and(truths(c), truths(c, "other")); }},
    {"logical_or", [](Call& c) { return logical_or(truths(c), truths(c, "other")); }},
    {"logical_xor", [](Call& c) { return logical_xor(truths(c), truths(c, "other")); }},
    {"logical_not", [](Call& c) { return logical_not(truths(c)); }},
    {"bitwise_and __and__", bits_and},
    {"bitwise_or __or__", bits_or},
    {"bitwise_xor __xor__", bits_xor},
    {"__iand__", bits_and, Aliasing::in_place},
    {"__ior__", bits_or, Aliasing::in_place},
    {"__ixor__", bits_xor, Aliasing::in_place},
    {"bitwise_not", [](Call& c) {
      return c.result().dtype == DType::boolean ? logical_not(truths(c)) : -given(c) - 1;
    }},
    {"isnan", [](Call& c) { return is_nan(c.tensor()); }},
    {"isinf", [](Call& c) { return is_infinite(c.tensor()); }},
    {"isposinf", [](Call& c) { return tsched::equal(c.tensor(), HUGE_VAL); }},
    {"isneginf", [](Call& c) { return tsched::equal(c.tensor(), -HUGE_VAL); }},
    {"isfinite", [](Call& c) { return logical_and(c.tensor() > -HUGE_VAL, c.tensor() < HUGE_VAL); }},
    {"isin.Tensor_Tensor", [](Call& c) {
      c.ignore({"assume_unique"});
      const Value x = c.tensor("elements");
      const Value set = c.tensor("test_elements");
      const DType type = promoted(x, set);
      const Value found = any(tsched::equal(cast(unsqueezed(x, x.rank()), type), cast(flat(set), type)), {-1});
      return c.flag("invert", false) ? logical_not(found) : found;
    }},
    {"where.self where.ScalarSelf where.ScalarOther where.Scalar",
     [](Call& c) { return where(truths(c, "condition"), given(c), given(c, "other")); }},
    {"masked_fill", [](Call& c) { return where(truths(c, "mask"), given(c, "value"), given(c)); }},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries

#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <tuple>

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/check.hpp"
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

/// By repeated squaring, which wraps as PyTorch's does. Under a negative exponent only 1 and -1 are not cut to 0.
[[nodiscard]] inline Value whole_power(Call& c) {
  const Value base = c.operand("self", DType::i64);
  const Value exponent = c.operand("exponent", DType::i64);
  // From 64 on, a power of any other base has overflowed.
  constexpr int bits = 6;
  Value power = full(c.graph(), {DType::i64}, 1);
  Value square = base;
  for (int bit = 0; bit < bits; ++bit, square = square * square)
    power = where(remainder(floor_divide(exponent, 1 << bit), 2) > 0, power * square, power);
  const Value is_unit = logical_or(tsched::equal(base, 1), tsched::equal(base, -1));
  return where(logical_or(is_unit, logical_and(exponent >= 0, exponent < 1 << bits)), power, 0);
}

inline Value power_entry(Call& c) {
  if (!is_real(c.result().dtype)) return whole_power(c);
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

[[nodiscard]] inline Value is_infinite(Value x) {
  return logical_or(tsched::equal(x, HUGE_VAL), tsched::equal(x, -HUGE_VAL));
}
[[nodiscard]] inline Value magnitude(Value x) { return is_real(x.dtype()) ? abs(x) : where(x < 0, -x, x); }

/// Also for -0.
[[nodiscard]] inline Value has_minus_sign(Value x) { return is_real(x.dtype()) ? logical_or(x < 0, 1 / x < 0) : x < 0; }

[[nodiscard]] inline Value power_of_two(Call& c) { return round(pow(2, c.operand("other", DType::f64))); }
inline Value shifted_left(Call& c) { return c.operand("self", DType::i64) * cast(power_of_two(c), DType::i64); }
inline Value shifted_right(Call& c) {
  return floor_divide(c.operand("self", DType::i64), maximum(cast(power_of_two(c), DType::i64), 1));
}

inline Value isclose_entry(Call& c) {
  const DType type = working_type(promoted(c.tensor(), c.tensor("other")));
  const Value a = c.operand("self", type);
  const Value b = c.operand("other", type);
  const Value error = abs(a - b);
  const Value near = logical_and(error < HUGE_VAL, error <= abs(b) * c.number("rtol", 1e-5) + c.number("atol", 1e-8));
  const Value close = logical_or(tsched::equal(a, b), near);
  return c.flag("equal_nan", false) ? logical_or(close, logical_and(is_nan(a), is_nan(b))) : close;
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
      return binary(c, [&](Value a, auto b) { return a - scaled(b, c.number("alpha", 1)); });
    }},
    {"rsub", [](Call& c) { return binary(c, [&](Value a, auto b) { return b - scaled(a, c.number("alpha", 1)); }); }},
    {"mul multiply", [](Call& c) {
      return c.result().dtype == DType::boolean ? bits_and(c) : binary(c, [](Value a, auto b) { return a * b; });
    }},
    {"div divide true_divide", quotient_entry},
    {"floor_divide", [](Call& c) { return binary(c, [](Value a, auto b) { return floor_divide(a, b); }); }},
    {"remainder", [](Call& c) { return remainder(given(c), given(c, "other")); }},
    {"fmod", [](Call& c) { return fmod(given(c), given(c, "other")); }},
    {"pow float_power", power_entry},
    {"ldexp", [](Call& c) { return wide(c) * pow(2, wide(c, "other")); }},
    {"square", [](Call& c) { return given(c) * given(c); }},
    {"neg negative", [](Call& c) { return -given(c); }},
    {"reciprocal", [](Call& c) { return 1 / given(c); }},
    {"abs absolute", [](Call& c) { return magnitude(given(c)); }},
    {"sign sgn", [](Call& c) { return cast(given(c) > 0, DType::i32) - cast(given(c) < 0, DType::i32); }},
    {"maximum max.other", [](Call& c) { return maximum(given(c), given(c, "other")); }},
    {"minimum min.other", [](Call& c) { return minimum(given(c), given(c, "other")); }},
    {"fmax", [](Call& c) {
      const Value b = given(c, "other");
      return where(logical_or(given(c) >= b, is_nan(b)), given(c), b);
    }},
    {"fmin", [](Call& c) {
      const Value b = given(c, "other");
      return where(logical_or(given(c) <= b, is_nan(b)), given(c), b);
    }},
    {"copysign", [](Call& c) { return where(has_minus_sign(given(c, "other")), -abs(given(c)), abs(given(c))); }},
    {"heaviside", [](Call& c) {
      return where(tsched::equal(given(c), 0), given(c, "values"), cast(given(c) > 0, c.result().dtype));
    }},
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
  // What Dynamo turns `addcmul_` and its like into.
  table.add("prims.fma", [](Call& c) { return wide(c, "a") * wide(c, "b") + wide(c, "c"); });
}

inline void add_logic(Table& table) {
  // clang-format off
  add_rows(table, {
    {"eq", [](Call& c) { return compared(c, [](Value a, auto b) { return tsched::equal(a, b); }); }},
    {"ne not_equal", [](Call& c) { return compared(c, [](Value a, auto b) { return not_equal(a, b); }); }},
    {"lt less", [](Call& c) { return compared(c, [](Value a, auto b) { return a < b; }); }},
    {"le less_equal", [](Call& c) { return compared(c, [](Value a, auto b) { return a <= b; }); }},
    {"gt greater", [](Call& c) { return compared(c, [](Value a, auto b) { return a > b; }); }},
    {"ge greater_equal", [](Call& c) { return compared(c, [](Value a, auto b) { return a >= b; }); }},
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
    {"bitwise_left_shift __lshift__", shifted_left},
    {"bitwise_right_shift __rshift__", shifted_right},
    {"signbit", [](Call& c) { return has_minus_sign(c.tensor()); }},
    {"isclose", isclose_entry},
    {"isnan", [](Call& c) { return is_nan(c.tensor()); }},
    {"isinf", [](Call& c) { return is_infinite(c.tensor()); }},
    {"isposinf", [](Call& c) { return tsched::equal(c.tensor(), HUGE_VAL); }},
    {"isneginf", [](Call& c) { return tsched::equal(c.tensor(), -HUGE_VAL); }},
    {"isfinite", [](Call& c) { return logical_and(c.tensor() > -HUGE_VAL, c.tensor() < HUGE_VAL); }},
    {"isin.Tensor_Tensor isin.Tensor_Scalar", [](Call& c) {
      c.ignore({"assume_unique"});
      const Value x = c.tensor("elements");
      const Value set = c.has("test_element") ? c.operand("test_element", DType::f64) : c.tensor("test_elements");
      const DType type = promoted(x, set);
      const Value found = any(tsched::equal(cast(unsqueezed(x, x.rank()), type), cast(flat(set), type)), {-1});
      return c.flag("invert", false) ? logical_not(found) : found;
    }},
    {"where.self where.ScalarSelf where.ScalarOther where.Scalar",
     [](Call& c) { return where(truths(c, "condition"), given(c), given(c, "other")); }},
    {"_assert_async", [](Call& c) {
      fail_if(logical_not(truths(c)), c.text("assert_msg", "an assertion failed"));
      return Values{};
    }},
    {"masked_fill", [](Call& c) { return where(truths(c, "mask"), given(c, "value"), given(c)); }},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries

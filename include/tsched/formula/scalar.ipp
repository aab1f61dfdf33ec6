#pragma once

#include <algorithm>
#include <cmath>

#include "tsched/formula/scalar.hpp"

namespace tsched {
namespace detail {

TSCHED_API int ScalarCode::add(const Instruction& instruction) {
  const auto [entry, added] = known_.try_emplace(instruction, static_cast<int>(instructions_.size()));
  if (added) instructions_.push_back(instruction);
  return entry->second;
}

}  // namespace detail

TSCHED_API Scalar Scalar::to(DType type) const {
  if (type == DType::bit) type = DType::boolean;
  if (type == dtype()) return *this;
  return {*code_, {detail::Opcode::convert, type, {id_, -1, -1}}};
}

namespace detail {

TSCHED_API Scalar record_integer(ScalarCode& code, std::int64_t value, DType type) {
  return record(code, {.type = type, .immediate = value});
}

TSCHED_API Scalar record_constant(ScalarCode& code, double value, DType type) {
  if (is_logical(type)) return record_integer(code, value != 0 ? 1 : 0, DType::boolean);
  if (is_integer(type)) return record_integer(code, convert<std::int64_t>(value), type);
  if (type == DType::f64) return record(code, {.type = type, .immediate = std::bit_cast<std::int64_t>(value)});
  const auto real = static_cast<float>(value);
  const float rounded = type == DType::bf16 ? float{bf16(real)} : type == DType::fp16 ? float{fp16(real)} : real;
  return record(code, {.type = type, .immediate = std::bit_cast<std::uint32_t>(rounded)});
}

TSCHED_API Scalar compute(Opcode opcode, DType type, Scalar a, int b, int c) {
  return record(code_of(a), {opcode, type, {id_of(a), b, c}});
}

TSCHED_API DType common_type(Scalar a, Scalar b) {
  if (a.dtype() == b.dtype()) return a.dtype();
  if (a.dtype() == DType::f64 || b.dtype() == DType::f64) return DType::f64;
  return std::min(arithmetic_type(a.dtype()), arithmetic_type(b.dtype()));
}

TSCHED_API Scalar promoted(Scalar x, DType type) {
  return !is_logical(x.dtype()) && arithmetic_type(x.dtype()) == arithmetic_type(type) ? x : x.to(type);
}

TSCHED_API Scalar binary(Opcode opcode, Scalar a, Scalar b) {
  const DType common = is_logical(common_type(a, b)) ? DType::i32 : common_type(a, b);
  if (opcode == Opcode::quotient && is_real(common)) opcode = Opcode::divide;
  const bool picks = opcode == Opcode::min || opcode == Opcode::max;
  const DType type = is_comparison(opcode) ? DType::boolean : picks ? common : arithmetic_type(common);
  return compute(opcode, type, promoted(a, common), id_of(promoted(b, common)));
}

TSCHED_API Scalar real_function(Opcode opcode, Scalar x) {
  return compute(opcode, real_type(x.dtype()), promoted(x, real_type(x.dtype())));
}

TSCHED_API Scalar quick_exp2(Scalar x) { return real_function(Opcode::exp2, x); }

TSCHED_API Scalar quick_reciprocal(Scalar x) { return real_function(Opcode::reciprocal, x); }

TSCHED_API Scalar compare(Opcode opcode, Scalar x, long double number, bool number_first) {
  ScalarCode& code = code_of(x);
  const auto with = [&](Scalar y) { return number_first ? binary(opcode, y, x) : binary(opcode, x, y); };
  if (is_real(x.dtype())) return with(record_constant(code, static_cast<double>(number), x.dtype()));

  const long double bound = (opcode == Opcode::less) == number_first ? std::floor(number) : std::ceil(number);
  if (bound >= -0x1p63L && bound < 0x1p63L && (opcode != Opcode::equal || bound == number)) {
    const DType type = std::abs(bound) < 0x1p31L ? arithmetic_type(x.dtype()) : DType::i64;
    return with(record_integer(code, static_cast<std::int64_t>(bound), type));
  }
  const bool always = opcode != Opcode::equal && (number_first ? number < 0 : number > 0);
  return record_integer(code, always ? 1 : 0, DType::boolean);
}

TSCHED_API Scalar binary(Opcode opcode, Scalar a, long double b) {
  return is_comparison(opcode) ? compare(opcode, a, b, false) : binary(opcode, a, a.literal(static_cast<double>(b)));
}

TSCHED_API Scalar binary(Opcode opcode, long double a, Scalar b) {
  return is_comparison(opcode) ? compare(opcode, b, a, true) : binary(opcode, b.literal(static_cast<double>(a)), b);
}

/// Whether rounding down differs from rounding towards zero, given what the latter leaves.
[[nodiscard]] inline Scalar rounds_past(Scalar left, Scalar divisor) {
  return left != 0 && (left < 0) != (divisor < 0);
}

TSCHED_API Scalar floored_quotient(Scalar a, Scalar b) {
  const Scalar left = fmod(a, b);
  if (!is_real(left.dtype())) return a / b - rounds_past(left, b);
  // 1 / 0.1 rounds up to 10, though 0.1 goes into 1 only nine times. So the quotient follows from what is left.
  const Scalar near = (a - left) / b - rounds_past(left, b);
  const Scalar count = floor(near) + (near - floor(near) > 0.5);
  return where(equal(b, 0), a / b, where(equal(near, 0), 0 * (a / b), count));
}

TSCHED_API Scalar floored_remainder(Scalar a, Scalar b) {
  const Scalar left = fmod(a, b);
  return where(rounds_past(left, b), left + b, left);
}

TSCHED_API Scalar real_power(Scalar a, Scalar b) { return binary(Opcode::pow, a.to(real_type(common_type(a, b))), b); }

TSCHED_API Scalar to_whole(Opcode opcode, Scalar x) { return is_real(x.dtype()) ? compute(opcode, x.dtype(), x) : x; }

TSCHED_API Scalar mix(Scalar key, Scalar word) { return binary(Opcode::mix, key.to(DType::i64), word.to(DType::i64)); }

TSCHED_API Scalar unit_interval(Scalar bits) { return compute(Opcode::uniform, DType::f32, bits); }

}  // namespace detail

TSCHED_API Scalar Scalar::literal(double value) const {
  if (!detail::is_real(dtype())) {
    const bool whole = value == std::trunc(value) && std::abs(value) < 0x1p63;
    const DType type = std::abs(value) < 0x1p31 ? detail::arithmetic_type(dtype()) : DType::i64;
    return detail::record_constant(*code_, value, whole ? type : DType::f32);
  }
  const Scalar narrow = detail::record_constant(*code_, value, dtype());
  const bool is_exact = dtype() == DType::f64 || detail::instruction_of(narrow).real() == static_cast<float>(value);
  return is_exact ? narrow : detail::record_constant(*code_, value, DType::f32);
}

TSCHED_API Scalar operator-(Scalar x) {
  return detail::is_real(x.dtype()) ? detail::compute(detail::Opcode::negate, x.dtype(), x) : 0 - x;
}

TSCHED_API Scalar abs(Scalar x) {
  return detail::is_real(x.dtype()) ? detail::compute(detail::Opcode::abs, x.dtype(), x) : maximum(x, -x);
}

TSCHED_API Scalar exp(Scalar x) { return detail::real_function(detail::Opcode::exp, x); }

TSCHED_API Scalar log(Scalar x) { return detail::real_function(detail::Opcode::log, x); }

TSCHED_API Scalar sqrt(Scalar x) { return detail::real_function(detail::Opcode::sqrt, x); }

TSCHED_API Scalar rsqrt(Scalar x) { return detail::real_function(detail::Opcode::rsqrt, x); }

TSCHED_API Scalar tanh(Scalar x) { return detail::real_function(detail::Opcode::tanh, x); }

TSCHED_API Scalar erf(Scalar x) { return detail::real_function(detail::Opcode::erf, x); }

TSCHED_API Scalar sin(Scalar x) { return detail::real_function(detail::Opcode::sin, x); }

TSCHED_API Scalar cos(Scalar x) { return detail::real_function(detail::Opcode::cos, x); }

TSCHED_API Scalar log1p(Scalar x) { return detail::real_function(detail::Opcode::log1p, x); }

TSCHED_API Scalar expm1(Scalar x) { return detail::real_function(detail::Opcode::expm1, x); }

TSCHED_API Scalar softplus(Scalar x) { return maximum(x, 0) + log1p(exp(-abs(x))); }

TSCHED_API Scalar floor(Scalar x) { return detail::to_whole(detail::Opcode::floor, x); }

TSCHED_API Scalar ceil(Scalar x) { return detail::to_whole(detail::Opcode::ceil, x); }

TSCHED_API Scalar trunc(Scalar x) { return detail::to_whole(detail::Opcode::trunc, x); }

TSCHED_API Scalar round(Scalar x) { return detail::to_whole(detail::Opcode::round, x); }

TSCHED_API Scalar operator!(Scalar x) {
  return detail::compute(detail::Opcode::logical_not, DType::boolean, x.to(DType::boolean));
}

TSCHED_API Scalar operator&&(Scalar a, Scalar b) {
  return detail::compute(detail::Opcode::logical_and, DType::boolean, a.to(DType::boolean),
                         detail::id_of(b.to(DType::boolean)));
}

TSCHED_API Scalar operator||(Scalar a, Scalar b) {
  return detail::compute(detail::Opcode::logical_or, DType::boolean, a.to(DType::boolean),
                         detail::id_of(b.to(DType::boolean)));
}

TSCHED_API Scalar fma(Scalar a, Scalar b, Scalar c) {
  const DType type = detail::real_type(c.dtype() == DType::f64 ? DType::f64 : detail::common_type(a, b));
  return detail::compute(detail::Opcode::fma, type, detail::promoted(a, type), detail::id_of(detail::promoted(b, type)),
                         detail::id_of(detail::promoted(c, type)));
}

TSCHED_API Scalar where(Scalar condition, Scalar a, Scalar b) {
  const DType type = detail::common_type(a, b);
  return detail::compute(detail::Opcode::select, type, condition.to(DType::boolean),
                         detail::id_of(detail::promoted(a, type)), detail::id_of(detail::promoted(b, type)));
}

TSCHED_API Scalar where(Scalar condition, Scalar a, double b) { return where(condition, a, a.literal(b)); }

}  // namespace tsched

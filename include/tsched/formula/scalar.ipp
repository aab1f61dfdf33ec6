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
  const auto real = static_cast<float>(value);
  const float rounded = type == DType::bf16 ? float{bf16(real)} : type == DType::fp16 ? float{fp16(real)} : real;
  return record(code, {.type = type, .immediate = std::bit_cast<std::uint32_t>(rounded)});
}

TSCHED_API Scalar compute(Opcode opcode, DType type, Scalar a, int b, int c) {
  return record(code_of(a), {opcode, type, {id_of(a), b, c}});
}

TSCHED_API DType common_type(Scalar a, Scalar b) {
  if (a.dtype() == b.dtype()) return a.dtype();
  return std::min(arithmetic_type(a.dtype()), arithmetic_type(b.dtype()));
}

TSCHED_API Scalar promoted(Scalar x, DType type) {
  return !is_logical(x.dtype()) && arithmetic_type(x.dtype()) == arithmetic_type(type) ? x : x.to(type);
}

TSCHED_API Scalar binary(Opcode opcode, Scalar a, Scalar b) {
  const DType common = is_logical(common_type(a, b)) ? DType::i32 : common_type(a, b);
  const bool picks = opcode == Opcode::min || opcode == Opcode::max;
  const DType type = is_comparison(opcode) ? DType::boolean : picks ? common : arithmetic_type(common);
  return compute(opcode, type, promoted(a, common), id_of(promoted(b, common)));
}

TSCHED_API Scalar real_function(Opcode opcode, Scalar x) {
  return compute(opcode, DType::f32, promoted(x, DType::f32));
}

TSCHED_API Scalar quick_exp2(Scalar x) { return real_function(Opcode::exp2, x); }

TSCHED_API Scalar quick_reciprocal(Scalar x) { return real_function(Opcode::reciprocal, x); }

TSCHED_API Scalar compare(Opcode opcode, Scalar x, long double number, bool number_first) {
  ScalarCode& code = code_of(x);
  const auto with = [&](Scalar y) { return number_first ? binary(opcode, y, x) : binary(opcode, x, y); };
  if (is_real(x.dtype())) return with(record_constant(code, static_cast<double>(number), x.dtype()));

  const long double whole = (opcode == Opcode::less) == number_first ? std::floor(number) : std::ceil(number);
  if (whole >= -0x1p63L && whole < 0x1p63L && (opcode != Opcode::equal || whole == number)) {
    const DType type = std::abs(whole) < 0x1p31L ? arithmetic_type(x.dtype()) : DType::i64;
    return with(record_integer(code, static_cast<std::int64_t>(whole), type));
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
  const bool is_exact = detail::instruction_of(narrow).real() == static_cast<float>(value);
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

TSCHED_API Scalar pow(Scalar x, Scalar y) { return detail::binary(detail::Opcode::pow, x.to(DType::f32), y); }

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
  return detail::compute(detail::Opcode::fma, DType::f32, detail::promoted(a, DType::f32),
                         detail::id_of(detail::promoted(b, DType::f32)),
                         detail::id_of(detail::promoted(c, DType::f32)));
}

TSCHED_API Scalar where(Scalar condition, Scalar a, Scalar b) {
  const DType type = detail::common_type(a, b);
  return detail::compute(detail::Opcode::select, type, condition.to(DType::boolean),
                         detail::id_of(detail::promoted(a, type)), detail::id_of(detail::promoted(b, type)));
}

TSCHED_API Scalar where(Scalar condition, Scalar a, double b) { return where(condition, a, a.literal(b)); }

}  // namespace tsched

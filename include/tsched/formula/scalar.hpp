#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <compare>
#include <cstdint>
#include <map>
#include <vector>

#include "tsched/core/dtype.hpp"

namespace tsched {

class Scalar;

namespace detail {

// clang-format off
enum class Opcode : std::uint8_t {
  constant, variable, load,
  convert, negate, abs, exp, exp2, reciprocal, log, sqrt, rsqrt, tanh, erf, sin, cos, logical_not, uniform,
  add, subtract, multiply, divide, remainder, min, max, pow, less, less_equal, equal, logical_and, logical_or, mix,
  fma, select,
  reduce_sum, reduce_max, reduce_min,
};
// clang-format on

[[nodiscard]] constexpr bool is_reduction(Opcode opcode) { return opcode >= Opcode::reduce_sum; }
[[nodiscard]] constexpr bool is_comparison(Opcode opcode) { return opcode >= Opcode::less && opcode <= Opcode::equal; }

/// Reals are computed as floats and integers in 32 or 64 bits; `type` says which values the result can take.
struct Instruction {
  Opcode opcode = Opcode::constant;
  DType type = DType::f32;
  /// Earlier instructions, or -1. A load takes an offset, and may take a guard without which it gives zero.
  std::array<int, 3> args{-1, -1, -1};
  /// A constant's value (a real's bits), a variable's number or a load's slot.
  std::int64_t immediate = 0;

  [[nodiscard]] float real() const { return std::bit_cast<float>(static_cast<std::uint32_t>(immediate)); }
  auto operator<=>(const Instruction&) const = default;
};

/// Straight-line code in which equal instructions are one.
class ScalarCode {
 public:
  int add(const Instruction& instruction) {
    const auto [entry, added] = known_.try_emplace(instruction, static_cast<int>(instructions_.size()));
    if (added) instructions_.push_back(instruction);
    return entry->second;
  }

  [[nodiscard]] const std::vector<Instruction>& instructions() const { return instructions_; }

 private:
  std::vector<Instruction> instructions_;
  std::map<Instruction, int> known_;
};

[[nodiscard]] constexpr DType arithmetic_type(DType type) {
  return is_real(type) ? DType::f32 : type == DType::i64 ? DType::i64 : DType::i32;
}

[[nodiscard]] inline Scalar record(ScalarCode& code, const Instruction& instruction);
[[nodiscard]] inline ScalarCode& code_of(Scalar x);
[[nodiscard]] inline int id_of(Scalar x);

}  // namespace detail

/// One element, inside an op's formula. Arithmetic on it records code that any backend can fuse.
class Scalar {
 public:
  [[nodiscard]] DType dtype() const { return code_->instructions()[id_].type; }
  /// A constant to combine with this value. It keeps the narrow type if that loses nothing, which saves a rounding.
  [[nodiscard]] Scalar literal(double value) const;
  /// Rounded to a real type, truncated and saturated from a real to an integer, wrapped between integers.
  [[nodiscard]] Scalar to(DType type) const {
    if (type == DType::bit) type = DType::boolean;
    if (type == dtype()) return *this;
    return {*code_, {detail::Opcode::convert, type, {id_, -1, -1}}};
  }

 private:
  friend Scalar detail::record(detail::ScalarCode& code, const detail::Instruction& instruction);
  friend detail::ScalarCode& detail::code_of(Scalar x);
  friend int detail::id_of(Scalar x);

  Scalar(detail::ScalarCode& code, const detail::Instruction& instruction) : code_(&code), id_(code.add(instruction)) {}

  detail::ScalarCode* code_;
  int id_;
};

namespace detail {

inline Scalar record(ScalarCode& code, const Instruction& instruction) { return {code, instruction}; }
inline ScalarCode& code_of(Scalar x) { return *x.code_; }
inline int id_of(Scalar x) { return x.id_; }
[[nodiscard]] inline Instruction instruction_of(Scalar x) { return code_of(x).instructions()[id_of(x)]; }

[[nodiscard]] inline Scalar record_integer(ScalarCode& code, std::int64_t value, DType type) {
  return record(code, {.type = type, .immediate = value});
}

[[nodiscard]] inline Scalar record_constant(ScalarCode& code, double value, DType type) {
  if (is_logical(type)) return record_integer(code, value != 0 ? 1 : 0, DType::boolean);
  if (is_integer(type)) return record_integer(code, convert<std::int64_t>(value), type);
  const auto real = static_cast<float>(value);
  const float rounded = type == DType::bf16 ? float{bf16(real)} : type == DType::fp16 ? float{fp16(real)} : real;
  return record(code, {.type = type, .immediate = std::bit_cast<std::uint32_t>(rounded)});
}

[[nodiscard]] inline Scalar compute(Opcode opcode, DType type, Scalar a, int b = -1, int c = -1) {
  return record(code_of(a), {opcode, type, {id_of(a), b, c}});
}

/// The narrowest type that holds both.
[[nodiscard]] inline DType common_type(Scalar a, Scalar b) {
  if (a.dtype() == b.dtype()) return a.dtype();
  return std::min(arithmetic_type(a.dtype()), arithmetic_type(b.dtype()));
}

/// `x` in the registers that `type` is computed in.
[[nodiscard]] inline Scalar promoted(Scalar x, DType type) {
  return !is_logical(x.dtype()) && arithmetic_type(x.dtype()) == arithmetic_type(type) ? x : x.to(type);
}

[[nodiscard]] inline Scalar binary(Opcode opcode, Scalar a, Scalar b) {
  const DType common = is_logical(common_type(a, b)) ? DType::i32 : common_type(a, b);
  const bool picks = opcode == Opcode::min || opcode == Opcode::max;
  const DType type = is_comparison(opcode) ? DType::boolean : picks ? common : arithmetic_type(common);
  return compute(opcode, type, promoted(a, common), id_of(promoted(b, common)));
}

[[nodiscard]] inline Scalar real_function(Opcode opcode, Scalar x) {
  return compute(opcode, DType::f32, promoted(x, DType::f32));
}

/// One instruction each on a GPU: good to two units in the last place, and zero in place of a subnormal result.
[[nodiscard]] inline Scalar quick_exp2(Scalar x) { return real_function(Opcode::exp2, x); }
[[nodiscard]] inline Scalar quick_reciprocal(Scalar x) { return real_function(Opcode::reciprocal, x); }

/// Either side of a scalar operator: a Scalar or a plain number.
template <class A, class B>
concept ScalarPair = (std::same_as<A, Scalar> && (std::same_as<B, Scalar> || std::is_arithmetic_v<B>)) ||
                     (std::is_arithmetic_v<A> && std::same_as<B, Scalar>);

/// A comparison with a plain number, which a `long double` holds exactly whatever its type was. Beside a real, the
/// number is rounded to that type. Beside an integer or a boolean, the answer is exact.
[[nodiscard]] inline Scalar compare(Opcode opcode, Scalar x, long double number, bool number_first) {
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

[[nodiscard]] inline Scalar binary(Opcode opcode, Scalar a, long double b) {
  return is_comparison(opcode) ? compare(opcode, a, b, false) : binary(opcode, a, a.literal(static_cast<double>(b)));
}
[[nodiscard]] inline Scalar binary(Opcode opcode, long double a, Scalar b) {
  return is_comparison(opcode) ? compare(opcode, b, a, true) : binary(opcode, b.literal(static_cast<double>(a)), b);
}

/// Random bits from a key and a counter, as `mix` gives them.
[[nodiscard]] inline Scalar mix(Scalar key, Scalar word) {
  return binary(Opcode::mix, key.to(DType::i64), word.to(DType::i64));
}
[[nodiscard]] inline Scalar unit_interval(Scalar bits) { return compute(Opcode::uniform, DType::f32, bits); }

}  // namespace detail

inline Scalar Scalar::literal(double value) const {
  if (!detail::is_real(dtype())) {
    const bool whole = value == std::trunc(value) && std::abs(value) < 0x1p63;
    const DType type = std::abs(value) < 0x1p31 ? detail::arithmetic_type(dtype()) : DType::i64;
    return detail::record_constant(*code_, value, whole ? type : DType::f32);
  }
  const Scalar narrow = detail::record_constant(*code_, value, dtype());
  const bool is_exact = detail::instruction_of(narrow).real() == static_cast<float>(value);
  return is_exact ? narrow : detail::record_constant(*code_, value, DType::f32);
}

// clang-format off
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator+(A a, B b) { return detail::binary(detail::Opcode::add, a, b); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator-(A a, B b) { return detail::binary(detail::Opcode::subtract, a, b); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator*(A a, B b) { return detail::binary(detail::Opcode::multiply, a, b); }
/// Between integers, both must be positive or zero.
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator/(A a, B b) { return detail::binary(detail::Opcode::divide, a, b); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator<(A a, B b) { return detail::binary(detail::Opcode::less, a, b); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator<=(A a, B b) { return detail::binary(detail::Opcode::less_equal, a, b); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator>(A a, B b) { return b < a; }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator>=(A a, B b) { return b <= a; }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar equal(A a, B b) { return detail::binary(detail::Opcode::equal, a, b); }
/// NaN if either is.
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar minimum(A a, B b) { return detail::binary(detail::Opcode::min, a, b); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar maximum(A a, B b) { return detail::binary(detail::Opcode::max, a, b); }
// clang-format on

inline Scalar operator-(Scalar x) {
  return detail::is_real(x.dtype()) ? detail::compute(detail::Opcode::negate, x.dtype(), x) : 0 - x;
}
inline Scalar abs(Scalar x) {
  return detail::is_real(x.dtype()) ? detail::compute(detail::Opcode::abs, x.dtype(), x) : maximum(x, -x);
}
inline Scalar exp(Scalar x) { return detail::real_function(detail::Opcode::exp, x); }
inline Scalar log(Scalar x) { return detail::real_function(detail::Opcode::log, x); }
inline Scalar sqrt(Scalar x) { return detail::real_function(detail::Opcode::sqrt, x); }
inline Scalar rsqrt(Scalar x) { return detail::real_function(detail::Opcode::rsqrt, x); }
inline Scalar tanh(Scalar x) { return detail::real_function(detail::Opcode::tanh, x); }
inline Scalar erf(Scalar x) { return detail::real_function(detail::Opcode::erf, x); }
inline Scalar sin(Scalar x) { return detail::real_function(detail::Opcode::sin, x); }
inline Scalar cos(Scalar x) { return detail::real_function(detail::Opcode::cos, x); }
inline Scalar pow(Scalar x, Scalar y) { return detail::binary(detail::Opcode::pow, x.to(DType::f32), y); }

inline Scalar operator!(Scalar x) {
  return detail::compute(detail::Opcode::logical_not, DType::boolean, x.to(DType::boolean));
}
inline Scalar operator&&(Scalar a, Scalar b) {
  return detail::compute(detail::Opcode::logical_and, DType::boolean, a.to(DType::boolean),
                         detail::id_of(b.to(DType::boolean)));
}
inline Scalar operator||(Scalar a, Scalar b) {
  return detail::compute(detail::Opcode::logical_or, DType::boolean, a.to(DType::boolean),
                         detail::id_of(b.to(DType::boolean)));
}

/// a * b + c, in f32. Kernels contract nothing by themselves, so a recomputed value equals the first.
inline Scalar fma(Scalar a, Scalar b, Scalar c) {
  return detail::compute(detail::Opcode::fma, DType::f32, detail::promoted(a, DType::f32),
                         detail::id_of(detail::promoted(b, DType::f32)),
                         detail::id_of(detail::promoted(c, DType::f32)));
}

inline Scalar where(Scalar condition, Scalar a, Scalar b) {
  const DType type = detail::common_type(a, b);
  return detail::compute(detail::Opcode::select, type, condition.to(DType::boolean),
                         detail::id_of(detail::promoted(a, type)), detail::id_of(detail::promoted(b, type)));
}
inline Scalar where(Scalar condition, Scalar a, double b) { return where(condition, a, a.literal(b)); }

}  // namespace tsched

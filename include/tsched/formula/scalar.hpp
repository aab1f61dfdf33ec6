#pragma once

#include <array>
#include <bit>
#include <compare>
#include <concepts>
#include <cstdint>
#include <map>
#include <type_traits>
#include <vector>

#include "tsched/core/dtype.hpp"
#include "tsched/core/linkage.hpp"

namespace tsched {

class Scalar;

namespace detail {

// clang-format off
enum class Opcode : std::uint8_t {
  constant, variable, load,
  convert, negate, abs, floor, ceil, trunc, round,
  exp, exp2, expm1, reciprocal, log, log1p, sqrt, rsqrt, tanh, erf, sin, cos, logical_not, uniform,
  add, subtract, multiply, min, max, pow, less, less_equal, equal, logical_and, logical_or, mix,
  divide, remainder,  // they take integers as unsigned, which suits coordinates
  quotient, fmod,     // they round towards zero, and an integer divisor of 0 gives 0
  fma, select,
  reduce_sum, reduce_max, reduce_min,
};
// clang-format on

[[nodiscard]] constexpr bool is_reduction(Opcode opcode) { return opcode >= Opcode::reduce_sum; }
[[nodiscard]] constexpr bool is_comparison(Opcode opcode) { return opcode >= Opcode::less && opcode <= Opcode::equal; }

/// Reals and integers are computed in 32 or 64 bits; `type` says which values the result can take.
struct Instruction {
  Opcode opcode = Opcode::constant;
  DType type = DType::f32;
  /// Earlier instructions, or -1. A load takes an offset, and may take a guard without which it gives zero.
  std::array<int, 3> args{-1, -1, -1};
  /// A constant's value (a real's bits), a variable's number or a load's slot.
  std::int64_t immediate = 0;

  [[nodiscard]] double real() const {
    return type == DType::f64 ? std::bit_cast<double>(immediate)
                              : std::bit_cast<float>(static_cast<std::uint32_t>(immediate));
  }
  auto operator<=>(const Instruction&) const = default;
};

/// Straight-line code with CSE: adding an instruction again gives the first one's number.
class ScalarCode {
 public:
  TSCHED_API int add(const Instruction& instruction);

  [[nodiscard]] const std::vector<Instruction>& instructions() const { return instructions_; }

 private:
  std::vector<Instruction> instructions_;
  std::map<Instruction, int> known_;
};

/// What a function of reals computes in, for an argument of this type.
[[nodiscard]] constexpr DType real_type(DType type) { return type == DType::f64 ? DType::f64 : DType::f32; }

[[nodiscard]] constexpr DType arithmetic_type(DType type) {
  return is_real(type) ? real_type(type) : type == DType::i64 ? DType::i64 : DType::i32;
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
  [[nodiscard]] TSCHED_API Scalar literal(double value) const;
  /// Rounded to a real type, truncated and saturated from a real to an integer, wrapped between integers.
  [[nodiscard]] TSCHED_API Scalar to(DType type) const;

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

[[nodiscard]] TSCHED_API Scalar record_integer(ScalarCode& code, std::int64_t value, DType type);

[[nodiscard]] TSCHED_API Scalar record_constant(ScalarCode& code, double value, DType type);

[[nodiscard]] TSCHED_API Scalar compute(Opcode opcode, DType type, Scalar a, int b = -1, int c = -1);

/// The narrowest type that holds both.
[[nodiscard]] TSCHED_API DType common_type(Scalar a, Scalar b);

/// `x` in the registers that `type` is computed in.
[[nodiscard]] TSCHED_API Scalar promoted(Scalar x, DType type);

[[nodiscard]] TSCHED_API Scalar binary(Opcode opcode, Scalar a, Scalar b);

[[nodiscard]] TSCHED_API Scalar real_function(Opcode opcode, Scalar x);

/// In f32, one instruction each on a GPU: good to two units in the last place, and zero in place of a subnormal result.
[[nodiscard]] TSCHED_API Scalar quick_exp2(Scalar x);
[[nodiscard]] TSCHED_API Scalar quick_reciprocal(Scalar x);

/// Either side of a scalar operator: a Scalar or a plain number.
template <class A, class B>
concept ScalarPair = (std::same_as<A, Scalar> && (std::same_as<B, Scalar> || std::is_arithmetic_v<B>)) ||
                     (std::is_arithmetic_v<A> && std::same_as<B, Scalar>);

/// A comparison with a plain number, which a `long double` holds exactly whatever its type was. Beside a real, the
/// number is rounded to that type. Beside an integer or a boolean, the answer is exact.
[[nodiscard]] TSCHED_API Scalar compare(Opcode opcode, Scalar x, long double number, bool number_first);

[[nodiscard]] TSCHED_API Scalar binary(Opcode opcode, Scalar a, long double b);
[[nodiscard]] TSCHED_API Scalar binary(Opcode opcode, long double a, Scalar b);

/// One of a pair, as a Scalar.
template <class A, class B>
  requires ScalarPair<A, B>
[[nodiscard]] Scalar beside(A own, [[maybe_unused]] B other) {
  if constexpr (std::same_as<A, Scalar>) {
    return own;
  } else {
    return other.literal(static_cast<double>(own));
  }
}

[[nodiscard]] TSCHED_API Scalar floored_quotient(Scalar a, Scalar b);
[[nodiscard]] TSCHED_API Scalar floored_remainder(Scalar a, Scalar b);
[[nodiscard]] TSCHED_API Scalar real_power(Scalar a, Scalar b);

/// The opcode is that of floor, ceil, trunc or round. What is no real stays as it is.
[[nodiscard]] TSCHED_API Scalar to_whole(Opcode opcode, Scalar x);

/// Random bits from a key and a counter, as `mix` gives them.
[[nodiscard]] TSCHED_API Scalar mix(Scalar key, Scalar word);
[[nodiscard]] TSCHED_API Scalar unit_interval(Scalar bits);

}  // namespace detail

TSCHED_API Scalar operator-(Scalar x);
TSCHED_API Scalar abs(Scalar x);
TSCHED_API Scalar exp(Scalar x);
TSCHED_API Scalar log(Scalar x);
TSCHED_API Scalar sqrt(Scalar x);
TSCHED_API Scalar rsqrt(Scalar x);
TSCHED_API Scalar tanh(Scalar x);
TSCHED_API Scalar erf(Scalar x);
TSCHED_API Scalar sin(Scalar x);
TSCHED_API Scalar cos(Scalar x);
TSCHED_API Scalar log1p(Scalar x);
TSCHED_API Scalar expm1(Scalar x);
/// log(1 + exp(x)), which does not overflow.
TSCHED_API Scalar softplus(Scalar x);

TSCHED_API Scalar floor(Scalar x);
TSCHED_API Scalar ceil(Scalar x);
TSCHED_API Scalar trunc(Scalar x);
/// A half goes to the even neighbour.
TSCHED_API Scalar round(Scalar x);

TSCHED_API Scalar operator!(Scalar x);
TSCHED_API Scalar operator&&(Scalar a, Scalar b);
TSCHED_API Scalar operator||(Scalar a, Scalar b);

// clang-format off
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator+(A a, B b) { return detail::binary(detail::Opcode::add, a, b); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator-(A a, B b) { return detail::binary(detail::Opcode::subtract, a, b); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator*(A a, B b) { return detail::binary(detail::Opcode::multiply, a, b); }
/// Between integers it rounds towards zero, and a divisor of 0 gives 0.
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator/(A a, B b) { return detail::binary(detail::Opcode::quotient, a, b); }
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
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar not_equal(A a, B b) { return !equal(a, b); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar operator!=(A a, B b) { return !equal(a, b); }
/// NaN if either is.
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar minimum(A a, B b) { return detail::binary(detail::Opcode::min, a, b); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar maximum(A a, B b) { return detail::binary(detail::Opcode::max, a, b); }
template <class A, class B> requires detail::ScalarPair<Scalar, A> && detail::ScalarPair<Scalar, B>
Scalar clamp(Scalar x, A low, B high) { return minimum(maximum(x, low), high); }
/// The quotient rounded towards zero, and what that leaves, which has the sign of `a`.
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar trunc_divide(A a, B b) { return trunc(a / b); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar fmod(A a, B b) { return detail::binary(detail::Opcode::fmod, a, b); }
/// The quotient rounded down, and what that leaves, which has the sign of `b`.
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar floor_divide(A a, B b) { return detail::floored_quotient(detail::beside(a, b), detail::beside(b, a)); }
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar remainder(A a, B b) { return detail::floored_remainder(detail::beside(a, b), detail::beside(b, a)); }
/// A real, even for integers.
template <class A, class B> requires detail::ScalarPair<A, B>
Scalar pow(A a, B b) { return detail::real_power(detail::beside(a, b), detail::beside(b, a)); }
// clang-format on

/// a * b + c, in f32 or f64. Kernels contract nothing by themselves, so a recomputed value equals the first.
TSCHED_API Scalar fma(Scalar a, Scalar b, Scalar c);

TSCHED_API Scalar where(Scalar condition, Scalar a, Scalar b);
TSCHED_API Scalar where(Scalar condition, Scalar a, double b);

}  // namespace tsched

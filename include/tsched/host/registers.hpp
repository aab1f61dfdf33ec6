#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tsched/core/bytes.hpp"
#include "tsched/core/hash.hpp"
#include "tsched/formula/scalar.hpp"

namespace tsched::detail::host {

/// Loops run in blocks of this many elements, a fixed count that compilers vectorize at -O2.
inline constexpr std::int64_t block = 16;

template <class R, class A, class B, std::invocable<A, B, B> Function>
[[gnu::noinline]] void each(R* __restrict out, const A* __restrict a, const B* __restrict b, const B* __restrict c,
                            std::int64_t n, Function function) {
  for (std::int64_t i = 0; i < n; i += block) {
    for (std::int64_t j = 0; j < block; ++j) out[i + j] = static_cast<R>(function(a[i + j], b[i + j], c[i + j]));
  }
}

[[nodiscard]] inline std::int64_t wrapped(std::int64_t value, DType type) {
  switch (type) {
    case DType::i32: return static_cast<std::int32_t>(value);
    case DType::i16: return static_cast<std::int16_t>(value);
    case DType::i8: return static_cast<std::int8_t>(value);
    case DType::u8: return static_cast<std::uint8_t>(value);
    default: return value;
  }
}

[[nodiscard]] inline std::int64_t saturated(double value, DType type) {
  return with_element(type, [value]<Element T>(T) { return convert<std::int64_t>(convert<T>(value)); });
}

template <class T>
  requires std::is_arithmetic_v<T>
[[nodiscard]] T larger(T a, T b) {
  return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression): a NaN wins
}
template <class T>
  requires std::is_arithmetic_v<T>
[[nodiscard]] T smaller(T a, T b) {
  return a < b || a != a ? a : b;  // NOLINT(misc-redundant-expression): a NaN wins
}

/// What registers hold an element as. Booleans are floats too, which keeps a mask in the lanes of what it masks.
template <class R>
concept Register = std::same_as<R, float> || std::same_as<R, double> || std::same_as<R, std::int64_t>;

/// Calls `action` with a zero of the Register for `type`.
template <std::invocable<float> Action>
void with_register(DType type, Action&& action) {
  if (is_integer(type)) return action(std::int64_t{});
  return type == DType::f64 ? action(double{}) : action(float{});
}

/// An array of values for each instruction of some scalar code.
class Registers {
 public:
  Registers(const std::vector<Instruction>& code, std::int64_t count) : code_(&code) {
    std::tuple<Count<float>, Count<double>, Count<I>> used;
    for (const Instruction& instruction : code) {
      with_register(instruction.type, [&]<Register R>(R) {
        std::int64_t& end = std::get<Count<R>>(used).elements;
        place_.push_back(std::exchange(end, end + round_up(count, block)));
      });
    }
    std::get<std::vector<float>>(banks_).resize(std::get<Count<float>>(used).elements);
    std::get<std::vector<double>>(banks_).resize(std::get<Count<double>>(used).elements);
    std::get<std::vector<I>>(banks_).resize(std::get<Count<I>>(used).elements);
  }

  template <Register R>
  [[nodiscard]] R* of(int id) {
    return std::get<std::vector<R>>(banks_).data() + place_[id];
  }
  [[nodiscard]] std::int64_t* integers(int id) { return of<I>(id); }

  /// Runs an instruction that needs only registers, for the first n elements.
  void compute(int id, std::int64_t n) {
    const Instruction& instruction = (*code_)[id];
    with_register(instruction.type, [&]<Register R>(R) {
      if (instruction.opcode == Opcode::constant) {
        std::fill_n(
            of<R>(id), n,
            is_real(instruction.type) ? static_cast<R>(instruction.real()) : static_cast<R>(instruction.immediate));
      } else if (instruction.opcode == Opcode::select) {
        each(of<R>(id), of<float>(argument(id, 0)), of<R>(argument(id, 1)), of<R>(argument(id, 2)), n,
             [](float test, R a, R b) { return test != 0 ? a : b; });
      } else {
        with_register((*code_)[instruction.args[0]].type, [&]<Register A>(A) { operate<R, A>(id, n); });
      }
    });
  }

 private:
  using I = std::int64_t;

  template <Register>
  struct Count {
    std::int64_t elements = 0;
  };

  [[nodiscard]] int argument(int id, int which) const {
    const std::array<int, 3>& args = (*code_)[id].args;
    return args[which] < 0 ? args[0] : args[which];
  }

  /// For a result in R, and arguments in A.
  template <Register R, Register A>
  void operate(int id, std::int64_t n) {
    const Instruction& instruction = (*code_)[id];
    if (instruction.opcode == Opcode::convert)
      return convert_all(of<R>(id), of<A>(argument(id, 0)), n, instruction.type);
    if constexpr (std::same_as<R, float>) {
      if (is_comparison(instruction.opcode)) return compare_all<A>(id, n);
    }
    if constexpr (std::integral<A>) {
      from_integers(id, n);
    } else {
      from_reals<A>(id, n);
    }
  }

  template <Register R, Register A>
  static void convert_all(R* out, const A* x, std::int64_t n, DType type) {
    if constexpr (std::integral<R> && std::integral<A>) {
      for (std::int64_t i = 0; i < n; ++i) out[i] = wrapped(x[i], type);
    } else if constexpr (std::integral<R>) {
      for (std::int64_t i = 0; i < n; ++i) out[i] = saturated(x[i], type);
    } else {
      const auto run = [&](auto function) { each(out, x, x, x, n, function); };
      if (type == DType::boolean) return run([](A a, A, A) { return a != 0; });
      if (type == DType::bf16) return run([](A a, A, A) { return float{convert<bf16>(a)}; });
      if (type == DType::fp16) return run([](A a, A, A) { return float{convert<fp16>(a)}; });
      run([](A a, A, A) { return a; });
    }
  }

  template <Register A>
  void compare_all(int id, std::int64_t n) {
    const A* x = of<A>(argument(id, 0));
    const auto run = [&](auto function) { each(of<float>(id), x, of<A>(argument(id, 1)), x, n, function); };
    const Opcode opcode = (*code_)[id].opcode;
    if (opcode == Opcode::less) return run([](A a, A b, A) { return a < b ? 1.0F : 0.0F; });
    if (opcode == Opcode::less_equal) return run([](A a, A b, A) { return a <= b ? 1.0F : 0.0F; });
    run([](A a, A b, A) { return a == b ? 1.0F : 0.0F; });
  }

  template <std::floating_point R>
  void from_reals(int id, std::int64_t n) {
    const R* x = of<R>(argument(id, 0));
    const R* y = of<R>(argument(id, 1));
    R* out = of<R>(id);
    const auto run = [&](auto function) { each(out, x, y, of<R>(argument(id, 2)), n, function); };
    const auto call = [&](R (*function)(R)) { std::transform(x, x + n, out, function); };
    // clang-format off
    switch ((*code_)[id].opcode) {
      case Opcode::abs: return call([](R a) { return std::abs(a); });
      case Opcode::floor: return call([](R a) { return std::floor(a); });
      case Opcode::ceil: return call([](R a) { return std::ceil(a); });
      case Opcode::trunc: return call([](R a) { return std::trunc(a); });
      case Opcode::round: return call([](R a) { return std::nearbyint(a); });
      case Opcode::exp: return call([](R a) { return std::exp(a); });
      case Opcode::exp2: return call([](R a) { return std::exp2(a); });
      case Opcode::expm1: return call([](R a) { return std::expm1(a); });
      case Opcode::log: return call([](R a) { return std::log(a); });
      case Opcode::log1p: return call([](R a) { return std::log1p(a); });
      case Opcode::sqrt: return call([](R a) { return std::sqrt(a); });
      case Opcode::tanh: return call([](R a) { return std::tanh(a); });
      case Opcode::erf: return call([](R a) { return std::erf(a); });
      case Opcode::sin: return call([](R a) { return std::sin(a); });
      case Opcode::cos: return call([](R a) { return std::cos(a); });
      case Opcode::rsqrt: return call([](R a) { return 1 / std::sqrt(a); });
      case Opcode::reciprocal: return run([](R a, R, R) { return 1 / a; });
      case Opcode::negate: return run([](R a, R, R) { return -a; });
      case Opcode::logical_not: return run([](R a, R, R) { return 1 - a; });
      case Opcode::add: return run([](R a, R b, R) { return a + b; });
      case Opcode::subtract: return run([](R a, R b, R) { return a - b; });
      case Opcode::logical_and:
      case Opcode::multiply: return run([](R a, R b, R) { return a * b; });
      case Opcode::divide: return run([](R a, R b, R) { return a / b; });
      case Opcode::fmod: return run([](R a, R b, R) { return std::fmod(a, b); });
      case Opcode::min: return run([](R a, R b, R) { return smaller(a, b); });
      case Opcode::logical_or:
      case Opcode::max: return run([](R a, R b, R) { return larger(a, b); });
      case Opcode::pow: return run([](R a, R b, R) { return std::pow(a, b); });
      case Opcode::fma: return run([](R a, R b, R c) { return a * b + c; });
      default: fail("the host has no real form of scalar instruction ", static_cast<int>((*code_)[id].opcode));
    }
    // clang-format on
  }

  void from_integers(int id, std::int64_t n) {
    using U = std::uint64_t;
    const DType type = (*code_)[id].type;
    const I* x = integers(argument(id, 0));
    const I* y = integers(argument(id, 1));
    const auto run = [&](auto function) {
      I* out = integers(id);
      for (std::int64_t i = 0; i < n; ++i) out[i] = static_cast<I>(function(x[i], y[i]));
      for (std::int64_t i = 0; i < n && type != DType::i64; ++i) out[i] = wrapped(out[i], type);
    };
    // clang-format off
    switch ((*code_)[id].opcode) {
      case Opcode::uniform: return each(of<float>(id), x, x, x, n, [](I a, I, I) { return unit_interval(U(a)); });
      case Opcode::add: return run([](I a, I b) { return U(a) + U(b); });
      case Opcode::subtract: return run([](I a, I b) { return U(a) - U(b); });
      case Opcode::multiply: return run([](I a, I b) { return U(a) * U(b); });
      case Opcode::divide: return run([](I a, I b) { return b == 0 ? 0 : U(a) / U(b); });
      case Opcode::remainder: return run([](I a, I b) { return b == 0 ? 0 : U(a) % U(b); });
      case Opcode::quotient: return run([](I a, I b) { return b == 0 ? 0 : b == -1 ? I(0 - U(a)) : a / b; });
      case Opcode::fmod: return run([](I a, I b) { return b == 0 || b == -1 ? 0 : a % b; });
      case Opcode::min: return run([](I a, I b) { return std::min(a, b); });
      case Opcode::max: return run([](I a, I b) { return std::max(a, b); });
      case Opcode::mix: return run([](I a, I b) { return mix(U(a), U(b)); });
      default: fail("the host has no integer form of scalar instruction ", static_cast<int>((*code_)[id].opcode));
    }
    // clang-format on
  }

  const std::vector<Instruction>* code_;
  std::vector<std::int64_t> place_;
  std::tuple<std::vector<float>, std::vector<double>, std::vector<I>> banks_;
};

}  // namespace tsched::detail::host

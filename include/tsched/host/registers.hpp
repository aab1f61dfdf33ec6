#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <vector>

#include "tsched/core/bytes.hpp"
#include "tsched/core/hash.hpp"
#include "tsched/formula/scalar.hpp"

namespace tsched::detail::host {

/// Loops run in blocks of this many elements, a fixed count that compilers vectorize at -O2.
inline constexpr std::int64_t block = 16;

template <class R, class A, std::invocable<A, A, A> Function>
[[gnu::noinline]] void each(R* __restrict out, const A* __restrict a, const A* __restrict b, const A* __restrict c,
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

[[nodiscard]] inline std::int64_t saturated(float value, DType type) {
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

/// An array of values for each instruction of some scalar code: 64-bit for integers, floats for reals and booleans.
class Registers {
 public:
  Registers(const std::vector<Instruction>& code, std::int64_t count) : code_(&code), width_(round_up(count, block)) {
    std::int64_t integers = 0;
    std::int64_t reals = 0;
    for (const Instruction& instruction : code) place_.push_back((is_integer(instruction.type) ? integers : reals)++);
    integers_.resize(integers * width_);
    reals_.resize(reals * width_);
  }

  [[nodiscard]] bool holds_integers(int id) const { return is_integer((*code_)[id].type); }
  [[nodiscard]] float* reals(int id) { return &reals_[place_[id] * width_]; }
  [[nodiscard]] std::int64_t* integers(int id) { return &integers_[place_[id] * width_]; }

  /// Runs an instruction that needs only registers, for the first n elements.
  void compute(int id, std::int64_t n) {
    const Instruction& instruction = (*code_)[id];
    if (instruction.opcode == Opcode::constant) {
      if (holds_integers(id)) {
        std::fill_n(integers(id), n, instruction.immediate);
      } else {
        std::fill_n(reals(id), n,
                    is_real(instruction.type) ? instruction.real() : static_cast<float>(instruction.immediate));
      }
    } else if (instruction.opcode == Opcode::select && holds_integers(id)) {
      const auto [test, a, b] = instruction.args;
      for (std::int64_t i = 0; i < n; ++i) integers(id)[i] = reals(test)[i] != 0 ? integers(a)[i] : integers(b)[i];
    } else if (holds_integers(instruction.args[0])) {
      from_integers(id, n);
    } else {
      from_reals(id, n);
    }
  }

 private:
  using I = std::int64_t;

  [[nodiscard]] int argument(int id, int which) const {
    const std::array<int, 3>& args = (*code_)[id].args;
    return args[which] < 0 ? args[0] : args[which];
  }

  static void round(float* values, std::int64_t n, DType type) {
    for (std::int64_t i = 0; i < n && type == DType::bf16; ++i) values[i] = bf16(values[i]);
    for (std::int64_t i = 0; i < n && type == DType::fp16; ++i) values[i] = fp16(values[i]);
    for (std::int64_t i = 0; i < n && type == DType::boolean; ++i) values[i] = values[i] != 0 ? 1 : 0;
  }

  void from_reals(int id, std::int64_t n) {
    const DType type = (*code_)[id].type;
    const float* x = reals(argument(id, 0));
    if (holds_integers(id)) {
      for (std::int64_t i = 0; i < n; ++i) integers(id)[i] = saturated(x[i], type);
      return;
    }
    float* out = reals(id);
    const auto run = [&](auto function) { each(out, x, reals(argument(id, 1)), reals(argument(id, 2)), n, function); };
    const auto call = [&](float (*function)(float)) { std::transform(x, x + n, out, function); };
    // clang-format off
    switch ((*code_)[id].opcode) {
      case Opcode::convert: std::copy_n(x, n, out); return round(out, n, type);
      case Opcode::abs: return call(::fabsf);
      case Opcode::exp: return call(::expf);
      case Opcode::exp2: return call(::exp2f);
      case Opcode::reciprocal: return run([](float a, float, float) { return 1 / a; });
      case Opcode::log: return call(::logf);
      case Opcode::sqrt: return call(::sqrtf);
      case Opcode::rsqrt: return call([](float a) { return 1 / std::sqrt(a); });
      case Opcode::tanh: return call(::tanhf);
      case Opcode::erf: return call(::erff);
      case Opcode::sin: return call(::sinf);
      case Opcode::cos: return call(::cosf);
      case Opcode::negate: return run([](float a, float, float) { return -a; });
      case Opcode::logical_not: return run([](float a, float, float) { return 1 - a; });
      case Opcode::add: return run([](float a, float b, float) { return a + b; });
      case Opcode::subtract: return run([](float a, float b, float) { return a - b; });
      case Opcode::logical_and:
      case Opcode::multiply: return run([](float a, float b, float) { return a * b; });
      case Opcode::divide: return run([](float a, float b, float) { return a / b; });
      case Opcode::min: return run([](float a, float b, float) { return smaller(a, b); });
      case Opcode::logical_or:
      case Opcode::max: return run([](float a, float b, float) { return larger(a, b); });
      case Opcode::pow: return run([](float a, float b, float) { return std::pow(a, b); });
      case Opcode::less: return run([](float a, float b, float) { return a < b ? 1.0F : 0.0F; });
      case Opcode::less_equal: return run([](float a, float b, float) { return a <= b ? 1.0F : 0.0F; });
      case Opcode::equal: return run([](float a, float b, float) { return a == b ? 1.0F : 0.0F; });
      case Opcode::fma: return run([](float a, float b, float c) { return a * b + c; });
      case Opcode::select: return run([](float a, float b, float c) { return a != 0 ? b : c; });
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
    const auto to_real = [&](auto function) {
      float* out = reals(id);
      for (std::int64_t i = 0; i < n; ++i) out[i] = static_cast<float>(function(x[i], y[i]));
    };
    // clang-format off
    switch ((*code_)[id].opcode) {
      case Opcode::convert:
        if (holds_integers(id)) return run([](I a, I) { return a; });
        to_real([](I a, I) { return a; });
        return round(reals(id), n, type);
      case Opcode::uniform: return to_real([](I a, I) { return unit_interval(U(a)); });
      case Opcode::less: return to_real([](I a, I b) { return a < b; });
      case Opcode::less_equal: return to_real([](I a, I b) { return a <= b; });
      case Opcode::equal: return to_real([](I a, I b) { return a == b; });
      case Opcode::add: return run([](I a, I b) { return U(a) + U(b); });
      case Opcode::subtract: return run([](I a, I b) { return U(a) - U(b); });
      case Opcode::multiply: return run([](I a, I b) { return U(a) * U(b); });
      case Opcode::divide: return run([](I a, I b) { return b == 0 ? 0 : U(a) / U(b); });
      case Opcode::remainder: return run([](I a, I b) { return b == 0 ? 0 : U(a) % U(b); });
      case Opcode::min: return run([](I a, I b) { return std::min(a, b); });
      case Opcode::max: return run([](I a, I b) { return std::max(a, b); });
      case Opcode::mix: return run([](I a, I b) { return mix(U(a), U(b)); });
      default: fail("the host has no integer form of scalar instruction ", static_cast<int>((*code_)[id].opcode));
    }
    // clang-format on
  }

  const std::vector<Instruction>* code_;
  std::int64_t width_;
  std::vector<std::int64_t> place_;
  std::vector<std::int64_t> integers_;
  std::vector<float> reals_;
};

}  // namespace tsched::detail::host

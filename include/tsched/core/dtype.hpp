#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>

#include "tsched/core/error.hpp"

namespace tsched {

/// The upper half of a float. Conversion rounds to nearest even.
struct bf16 {
  std::uint16_t bits = 0;

  bf16() = default;
  explicit bf16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool nan = (wide & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>(nan ? 0x7fffU : (wide + 0x7fffU + ((wide >> 16U) & 1U)) >> 16U);
  }
  operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }
};

/// IEEE binary16. Conversion rounds to nearest even.
struct fp16 {
  std::uint16_t bits = 0;

  fp16() = default;
  explicit fp16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = wide & 0x7fffffffU;
    std::uint32_t narrow = 0;
    if (size > 0x7f800000U) {
      narrow = 0x7e00U;
    } else if (size >= 0x477ff000U) {  // 65520 and up round to infinity
      narrow = 0x7c00U;
    } else if (size < 0x38800000U) {  // subnormal: a count of 2^-24
      narrow = static_cast<std::uint32_t>(std::nearbyint(std::bit_cast<float>(size) * 0x1p24F));
    } else {
      narrow = (size - 0x38000000U + 0xfffU + ((size >> 13U) & 1U)) >> 13U;
    }
    bits = static_cast<std::uint16_t>(narrow | ((wide >> 16U) & 0x8000U));
  }
  operator float() const {
    const std::uint32_t size = bits & 0x7fffU;
    const float magnitude = size < 0x400U     ? static_cast<float>(size) * 0x1p-24F
                            : size >= 0x7c00U ? std::bit_cast<float>((size << 13U) | 0x7f800000U)
                                              : std::bit_cast<float>((size << 13U) + 0x38000000U);
    return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
  }
};

/// An element type as a value. `bit` is a boolean stored eight to a byte; only the planner makes such tensors.
enum class DType : std::uint8_t { f32, bf16, fp16, i64, i32, i16, i8, u8, boolean, f64, bit };

template <class T>
concept Real = std::same_as<T, double> || std::same_as<T, float> || std::same_as<T, bf16> || std::same_as<T, fp16>;
template <class T>
concept Integer = std::same_as<T, std::int64_t> || std::same_as<T, std::int32_t> || std::same_as<T, std::int16_t> ||
                  std::same_as<T, std::int8_t> || std::same_as<T, std::uint8_t>;
template <class T>
concept Element = Real<T> || Integer<T> || std::same_as<T, bool>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, double>         ? DType::f64
                                  : std::same_as<T, float>        ? DType::f32
                                  : std::same_as<T, bf16>         ? DType::bf16
                                  : std::same_as<T, fp16>         ? DType::fp16
                                  : std::same_as<T, std::int64_t> ? DType::i64
                                  : std::same_as<T, std::int32_t> ? DType::i32
                                  : std::same_as<T, std::int16_t> ? DType::i16
                                  : std::same_as<T, std::int8_t>  ? DType::i8
                                  : std::same_as<T, std::uint8_t> ? DType::u8
                                                                  : DType::boolean;

inline std::string to_string(DType type) {
  constexpr std::array names{"f32", "bf16", "fp16", "i64", "i32", "i16", "i8", "u8", "bool", "f64", "bit"};
  return names[static_cast<std::size_t>(type)];
}

namespace detail {

[[nodiscard]] constexpr bool is_real(DType type) { return type <= DType::fp16 || type == DType::f64; }
[[nodiscard]] constexpr bool is_half(DType type) { return type == DType::bf16 || type == DType::fp16; }
[[nodiscard]] constexpr bool is_integer(DType type) { return type >= DType::i64 && type <= DType::u8; }
[[nodiscard]] constexpr bool is_logical(DType type) { return type == DType::boolean || type == DType::bit; }

[[nodiscard]] constexpr int bits_of(DType type) {
  constexpr std::array bits{32, 16, 16, 64, 32, 16, 8, 8, 8, 64, 1};
  return bits[static_cast<std::size_t>(type)];
}
[[nodiscard]] constexpr int bytes_of(DType type) { return bits_of(type) / 8; }

/// Calls `action` with a zero of the C++ type that `type` stands for.
template <std::invocable<float> Action>
decltype(auto) with_element(DType type, Action&& action) {
  switch (type) {
    case DType::f64: return action(double{});
    case DType::f32: return action(float{});
    case DType::bf16: return action(bf16{});
    case DType::fp16: return action(fp16{});
    case DType::i64: return action(std::int64_t{});
    case DType::i32: return action(std::int32_t{});
    case DType::i16: return action(std::int16_t{});
    case DType::i8: return action(std::int8_t{});
    case DType::u8: return action(std::uint8_t{});
    case DType::boolean: return action(bool{});
    case DType::bit: break;
  }
  fail("a tensor of packed bits has no element type in C++");
}

/// Whether a number keeps its meaning as an element: any does as a real or a boolean, which round.
[[nodiscard]] inline bool can_hold(DType type, double value) {
  if (!is_integer(type)) return true;
  const double limit = std::ldexp(1.0, type == DType::u8 ? 8 : bits_of(type) - 1);
  return std::trunc(value) < limit && std::trunc(value) >= (type == DType::u8 ? 0 : -limit);
}

/// `static_cast` that also goes to and from the 16-bit reals. A real saturates as an integer, and NaN becomes 0.
template <Element To, class From>
  requires Element<From> || std::is_arithmetic_v<From>
[[nodiscard]] To convert(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (Integer<To> && std::floating_point<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    return value >= static_cast<From>(Limits::max())   ? Limits::max()
           : value <= static_cast<From>(Limits::min()) ? Limits::min()
                                                       : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace detail
}  // namespace tsched

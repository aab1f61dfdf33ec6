#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/core/array.hpp"

namespace tsched::detail {

/// `convert` that refuses to change a value by more than rounding: a finite real stays finite, and an integer is exact.
template <Element To, class From>
  requires std::floating_point<From> || std::same_as<From, std::int64_t>
[[nodiscard]] To checked_convert(From value) {
  const To result = convert<To>(value);
  bool fits = true;
  if constexpr (Real<To>) {
    fits = !std::isinf(convert<double>(result)) || std::isinf(value);
  } else if constexpr (Integer<To> && std::floating_point<From>) {
    fits = std::trunc(value) == value && can_hold(dtype_of<To>, value);
  } else if constexpr (Integer<To>) {
    fits = std::in_range<To>(value);
  }
  if (fits) return result;
  std::array<char, 32> text{};
  const char* end = std::to_chars(text.data(), text.data() + text.size(), value).ptr;
  fail("the value ", std::string_view(text.data(), end), " does not fit in ", dtype_of<To>);
}

/// Fills elements of the array from `first` on, by `checked_convert`.
template <class From>
  requires std::floating_point<From> || std::same_as<From, std::int64_t>
void fill_checked(Array& array, std::int64_t first, const std::vector<From>& values) {
  with_element(array.dtype(), [&]<Element To>(To) {
    To* to = reinterpret_cast<To*>(array.bytes().data()) + first;
    for (const From value : values) *to++ = checked_convert<To>(value);
  });
}

[[nodiscard]] inline Array checked_cast(Array array, DType dtype) {
  if (array.dtype() == dtype) return array;
  Array result(dtype, array.shape());
  if (array.dtype() == DType::f64) {
    fill_checked(result, 0, array.values<double>());
  } else if (is_real(array.dtype())) {
    fill_checked(result, 0, array.values<float>());
  } else {
    fill_checked(result, 0, array.values<std::int64_t>());
  }
  return result;
}

}  // namespace tsched::detail

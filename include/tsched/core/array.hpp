#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "tsched/core/bytes.hpp"
#include "tsched/core/dtype.hpp"
#include "tsched/core/linkage.hpp"

namespace tsched {
namespace detail {

using Sizes = std::vector<std::int64_t>;
using Axes = std::vector<int>;

[[nodiscard]] TSCHED_API std::int64_t product(std::span<const std::int64_t> sizes);

[[nodiscard]] TSCHED_API Sizes packed_strides(const Sizes& sizes);

[[nodiscard]] TSCHED_API bool is_permutation(const Axes& axes, std::size_t rank);

[[nodiscard]] TSCHED_API Axes inverse(const Axes& permutation);

}  // namespace detail

/// A row-major tensor in host memory: what files hold, and what state is read into.
class Array {
 public:
  Array() : Array(DType::f32, {0}) {}

  /// Filled with zeros.
  TSCHED_API Array(DType dtype, std::vector<std::int64_t> shape);

  template <Element T>
  Array(const std::vector<T>& values, std::vector<std::int64_t> shape) : Array(dtype_of<T>, std::move(shape)) {
    if (std::ssize(values) != size()) {
      detail::fail(values.size(), " values do not fill the shape [", detail::join(shape_), "]");
    }
    for (std::size_t i = 0; i < values.size(); ++i) put<T>(i, values[i]);
  }

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }
  [[nodiscard]] TSCHED_API std::int64_t size() const;
  [[nodiscard]] std::span<std::byte> bytes() { return bytes_; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

  /// The elements, converted to T.
  template <Element T>
  [[nodiscard]] std::vector<T> values() const {
    std::vector<T> result(size());
    detail::with_element(dtype_, [&]<Element From>(From) {
      for (std::size_t i = 0; i < result.size(); ++i) result[i] = detail::convert<T>(get<From>(i));
    });
    return result;
  }

  [[nodiscard]] TSCHED_API Array cast(DType dtype) const;

  /// Axis i of the result is axis `axes[i]` of this array.
  [[nodiscard]] TSCHED_API Array transpose(const std::vector<int>& axes) const;

  /// Equal bit for bit.
  bool operator==(const Array&) const = default;

 private:
  template <Element T>
  [[nodiscard]] T get(std::size_t i) const {
    if constexpr (std::same_as<T, bool>) {
      return bytes_[i] != std::byte{0};
    } else {
      std::array<std::byte, sizeof(T)> raw{};
      std::memcpy(raw.data(), &bytes_[i * sizeof(T)], sizeof(T));
      return std::bit_cast<T>(raw);
    }
  }

  template <Element T>
  void put(std::size_t i, T value) {
    std::memcpy(&bytes_[i * sizeof(T)], &value, sizeof(T));
  }

  template <Element From>
  [[nodiscard]] Array filled(DType dtype, const std::vector<From>& values) const {
    Array result(dtype, shape_);
    detail::with_element(dtype, [&]<Element To>(To) {
      for (std::size_t i = 0; i < values.size(); ++i) result.put(i, detail::convert<To>(values[i]));
    });
    return result;
  }

  DType dtype_;
  std::vector<std::int64_t> shape_;
  std::vector<std::byte> bytes_;
};

}  // namespace tsched

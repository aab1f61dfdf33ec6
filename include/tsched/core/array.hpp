#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "tsched/core/bytes.hpp"
#include "tsched/core/dtype.hpp"

namespace tsched {
namespace detail {

using Sizes = std::vector<std::int64_t>;
using Axes = std::vector<int>;

[[nodiscard]] inline std::int64_t product(std::span<const std::int64_t> sizes) {
  std::int64_t count = 1;
  for (const std::int64_t size : sizes) count = checked_multiply(count, size);
  return count;
}

[[nodiscard]] inline Sizes packed_strides(const Sizes& sizes) {
  Sizes strides(sizes.size(), 1);
  for (std::size_t axis = sizes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * sizes[axis];
  return strides;
}

[[nodiscard]] inline bool is_permutation(const Axes& axes, std::size_t rank) {
  std::vector<bool> seen(rank);
  for (const int axis : axes) {
    if (axis < 0 || static_cast<std::size_t>(axis) >= rank || seen[axis]) return false;
    seen[axis] = true;
  }
  return axes.size() == rank;
}

[[nodiscard]] inline Axes inverse(const Axes& permutation) {
  Axes axes(permutation.size());
  for (std::size_t i = 0; i < axes.size(); ++i) axes[permutation[i]] = static_cast<int>(i);
  return axes;
}

}  // namespace detail

/// A row-major tensor in host memory: what files hold, and what state is read into.
class Array {
 public:
  Array() : Array(DType::f32, {0}) {}

  /// Filled with zeros.
  Array(DType dtype, std::vector<std::int64_t> shape) : dtype_(dtype), shape_(std::move(shape)) {
    for (const std::int64_t extent : shape_) {
      if (extent < 0) detail::fail("an array cannot have the shape [", detail::join(shape_), "]");
    }
    bytes_.resize(detail::checked_multiply(size(), detail::bytes_of(dtype)));
  }

  template <Element T>
  Array(const std::vector<T>& values, std::vector<std::int64_t> shape) : Array(dtype_of<T>, std::move(shape)) {
    if (std::ssize(values) != size()) {
      detail::fail(values.size(), " values do not fill the shape [", detail::join(shape_), "]");
    }
    for (std::size_t i = 0; i < values.size(); ++i) put<T>(i, values[i]);
  }

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }
  [[nodiscard]] std::int64_t size() const { return detail::product(shape_); }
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

  [[nodiscard]] Array cast(DType dtype) const {
    if (dtype == dtype_) return *this;
    return detail::is_real(dtype_) ? filled(dtype, values<float>()) : filled(dtype, values<std::int64_t>());
  }

  /// Axis i of the result is axis `axes[i]` of this array.
  [[nodiscard]] Array transpose(const std::vector<int>& axes) const {
    if (!detail::is_permutation(axes, shape_.size())) {
      detail::fail("[", detail::join(axes), "] does not reorder the axes of [", detail::join(shape_), "]");
    }
    const detail::Sizes strides = detail::packed_strides(shape_);
    detail::Sizes shape;
    for (const int axis : axes) shape.push_back(shape_[axis]);
    Array result(dtype_, shape);
    const std::size_t width = detail::bytes_of(dtype_);
    detail::Sizes at(shape.size());
    std::int64_t from = 0;
    for (std::size_t to = 0; to < bytes_.size(); to += width) {
      std::memcpy(&result.bytes_[to], &bytes_[from * width], width);
      for (std::size_t i = shape.size(); i-- > 0;) {
        from += strides[axes[i]];
        if (++at[i] < shape[i]) break;
        from -= strides[axes[i]] * shape[i];
        at[i] = 0;
      }
    }
    return result;
  }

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

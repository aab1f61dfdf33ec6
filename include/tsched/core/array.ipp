#pragma once

#include "tsched/core/array.hpp"

namespace tsched {
namespace detail {

TSCHED_API std::int64_t product(std::span<const std::int64_t> sizes) {
  std::int64_t count = 1;
  for (const std::int64_t size : sizes) count = checked_multiply(count, size);
  return count;
}

TSCHED_API Sizes packed_strides(const Sizes& sizes) {
  Sizes strides(sizes.size(), 1);
  for (std::size_t axis = sizes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * sizes[axis];
  return strides;
}

TSCHED_API bool is_permutation(const Axes& axes, std::size_t rank) {
  std::vector<bool> seen(rank);
  for (const int axis : axes) {
    if (axis < 0 || static_cast<std::size_t>(axis) >= rank || seen[axis]) return false;
    seen[axis] = true;
  }
  return axes.size() == rank;
}

TSCHED_API Axes inverse(const Axes& permutation) {
  Axes axes(permutation.size());
  for (std::size_t i = 0; i < axes.size(); ++i) axes[permutation[i]] = static_cast<int>(i);
  return axes;
}

}  // namespace detail

TSCHED_API Array::Array(DType dtype, std::vector<std::int64_t> shape) : dtype_(dtype), shape_(std::move(shape)) {
  for (const std::int64_t extent : shape_) {
    if (extent < 0) detail::fail("an array cannot have the shape [", detail::join(shape_), "]");
  }
  bytes_.resize(detail::checked_multiply(size(), detail::bytes_of(dtype)));
}

TSCHED_API std::int64_t Array::size() const { return detail::product(shape_); }

TSCHED_API Array Array::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  if (dtype_ == DType::f64) return filled(dtype, values<double>());
  return detail::is_real(dtype_) ? filled(dtype, values<float>()) : filled(dtype, values<std::int64_t>());
}

TSCHED_API Array Array::transpose(const std::vector<int>& axes) const {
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

}  // namespace tsched

#pragma once

#include "tsched/core/tensor_type.hpp"

namespace tsched {

TSCHED_API std::vector<std::int64_t> TensorType::sizes() const {
  std::vector<std::int64_t> result;
  result.reserve(shape.size());
  for (const Extent extent : shape) result.push_back(extent.value());
  return result;
}

TSCHED_API Extent TensorType::count() const {
  Extent product = 1;
  for (const Extent extent : shape) product = product * extent;
  return product;
}

TSCHED_API std::int64_t TensorType::elements() const { return count().value(); }

TSCHED_API std::int64_t TensorType::bytes() const {
  return detail::ceil_div(detail::checked_multiply(elements(), detail::bits_of(dtype)), 8);
}

TSCHED_API std::string to_string(const TensorType& type) {
  return detail::cat(type.dtype, "[", detail::join(type.shape), "]");
}

namespace detail {

TSCHED_API Dims dims_from(std::initializer_list<Extent> extents) { return extents; }

TSCHED_API Dims dims_of(const Sizes& sizes) { return {sizes.begin(), sizes.end()}; }

}  // namespace detail

}  // namespace tsched

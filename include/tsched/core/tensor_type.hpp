#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tsched/core/array.hpp"
#include "tsched/core/dtype.hpp"
#include "tsched/core/extent.hpp"

namespace tsched {

using Dims = std::vector<Extent>;

/// What `Tensor<T, Shape>` says in its type, as a value. Sizes and bytes are known once named extents are bound.
struct TensorType {
  DType dtype = DType::f32;
  Dims shape{};

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }

  [[nodiscard]] std::vector<std::int64_t> sizes() const {
    std::vector<std::int64_t> result;
    result.reserve(shape.size());
    for (const Extent extent : shape) result.push_back(extent.value());
    return result;
  }

  /// The number of elements as an extent, which may have names in it.
  [[nodiscard]] Extent count() const {
    Extent product = 1;
    for (const Extent extent : shape) product = product * extent;
    return product;
  }

  [[nodiscard]] std::int64_t elements() const { return count().value(); }

  [[nodiscard]] std::int64_t bytes() const {
    return detail::ceil_div(detail::checked_multiply(elements(), detail::bits_of(dtype)), 8);
  }

  bool operator==(const TensorType&) const = default;

  friend std::string to_string(const TensorType& type) {
    return detail::cat(type.dtype, "[", detail::join(type.shape), "]");
  }
};

namespace detail {

[[nodiscard]] inline Dims dims_of(const Sizes& sizes) { return {sizes.begin(), sizes.end()}; }

}  // namespace detail
}  // namespace tsched

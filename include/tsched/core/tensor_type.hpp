#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "tsched/core/array.hpp"
#include "tsched/core/dtype.hpp"
#include "tsched/core/extent.hpp"
#include "tsched/core/linkage.hpp"

namespace tsched {

using Dims = std::vector<Extent>;

/// What `Tensor<T, Shape>` says in its type, as a value. Sizes and bytes are known once named extents are bound.
struct TensorType {
  DType dtype = DType::f32;
  Dims shape{};

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }

  [[nodiscard]] TSCHED_API std::vector<std::int64_t> sizes() const;

  /// The number of elements as an extent, which may have names in it.
  [[nodiscard]] TSCHED_API Extent count() const;

  [[nodiscard]] TSCHED_API std::int64_t elements() const;

  [[nodiscard]] TSCHED_API std::int64_t bytes() const;

  bool operator==(const TensorType&) const = default;

  friend TSCHED_API std::string to_string(const TensorType& type);
};

namespace detail {

[[nodiscard]] TSCHED_API Dims dims_from(std::initializer_list<Extent> extents);
[[nodiscard]] TSCHED_API Dims dims_of(const Sizes& sizes);

}  // namespace detail

}  // namespace tsched

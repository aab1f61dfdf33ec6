#pragma once

#include <cstdint>
#include <optional>

#include "tsched/ops/api/matmul.hpp"
#include "tsched/ops/arithmetic.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched::detail {

/// A matrix, or a batch of them, as BLAS libraries describe it.
struct MatrixLayout {
  /// Whether columns are contiguous, and not rows.
  bool transposed = false;
  std::int64_t leading = 0;
  std::int64_t batch_stride = 0;

  [[nodiscard]] static std::optional<MatrixLayout> of(const Layout& layout) {
    const std::size_t row = layout.sizes.size() - 2;
    const std::int64_t batch_stride = row == 0 ? 0 : layout.strides[0];
    for (const bool transposed : {false, true}) {
      const std::size_t outer = transposed ? row + 1 : row;
      const std::size_t inner = transposed ? row : row + 1;
      const std::int64_t leading = layout.sizes[outer] == 1 ? layout.sizes[inner] : layout.strides[outer];
      if ((layout.sizes[inner] == 1 || layout.strides[inner] == 1) && leading >= layout.sizes[inner]) {
        return MatrixLayout{transposed, leading, batch_stride};
      }
    }
    return std::nullopt;
  }
};

[[nodiscard]] inline Axes last_two_swapped(int rank) { return rank == 2 ? Axes{1, 0} : Axes{0, 2, 1}; }
[[nodiscard]] inline Value flipped(Value x, Site site = {}) { return transpose(x, last_two_swapped(x.rank()), site); }

/// The product of the extents before the last `kept`.
[[nodiscard]] inline Extent leading_count(const Dims& shape, int kept) {
  return TensorType{.shape = Dims(shape.begin(), shape.end() - kept)}.count();
}

}  // namespace tsched::detail

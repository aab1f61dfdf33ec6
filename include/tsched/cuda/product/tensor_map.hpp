#pragma once

// The copy engine's descriptions of a product's operands. Each holds an address, so it is made at every launch.

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "tsched/core/array.hpp"
#include "tsched/core/bytes.hpp"
#include "tsched/cuda/context.hpp"

namespace tsched::detail::cuda {

/// A path along an image's lines, and on through the batch. Each array has the width and then the height.
struct Walk {
  /// How far its corners lie from the image's. Pixels outside the image are zeros.
  std::array<int, 2> lower{};
  std::array<int, 2> upper{};
  std::array<int, 2> stride{1, 1};
};

/// A 16-bit tensor that is copied in boxes that are 64 elements wide, with the 128-byte swizzle.
struct BoxedTensor {
  std::size_t argument = 0;
  std::int64_t offset = 0;
  /// From the contiguous axis outwards: a row, the taps and the rows; or an image's four axes.
  Sizes sizes{};
  /// In elements, for each axis but the first.
  Sizes strides{};
  /// For each axis but the first.
  Sizes box{};
  /// A box is then a run of pixels on this walk, and has only that run's length.
  std::optional<Walk> walk{};
};

[[nodiscard]] inline CUtensorMap encode(const BoxedTensor& x, std::byte* buffer) {
  static const auto tiled = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  static const auto windowed = driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  if (tiled == nullptr || windowed == nullptr) fail("the driver has no tensor maps");
  std::array<cuuint64_t, 4> sizes{};
  std::array<cuuint64_t, 3> stride_bytes{};
  std::ranges::copy(x.sizes, sizes.begin());
  std::ranges::transform(x.strides, stride_bytes.begin(), [](std::int64_t stride) { return 2 * stride; });
  std::array<cuuint32_t, 4> box{64};
  std::ranges::copy(x.box, box.begin() + 1);
  std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  CUtensorMap map{};
  CUresult status = CUDA_SUCCESS;
  if (x.walk) {
    const auto& [lower, upper, stride] = *x.walk;
    std::ranges::copy(stride, steps.begin() + 1);
    status =
        windowed(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, buffer + 2 * x.offset, sizes.data(), stride_bytes.data(),
                 lower.data(), upper.data(), 64, box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                 CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    status = tiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, x.sizes.size(), buffer + 2 * x.offset, sizes.data(),
                   stride_bytes.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                   CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  if (status != CUDA_SUCCESS)
    fail("CUDA cannot describe an operand: ", cudaGetErrorString(static_cast<cudaError_t>(status)));
  // Drivers up to 13.1 set a bit that is wrong for tensors under 128 KiB. NVIDIA's CUTLASS clears it too.
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver <= 13010 && 2 * x.strides.back() * x.sizes.back() < 128_KiB) map.opaque[1] &= ~(cuuint64_t{1} << 21);
  return map;
}

}  // namespace tsched::detail::cuda

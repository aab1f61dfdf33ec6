#pragma once

// Epilogues that write the product as it is.

#include "bf16.cuh"
#include "product.cuh"

namespace prototype {

struct NoInputs {};

// Rounds to bf16. Each warp fills boxes of 16 by 64 in a ring of its own, and the copy engine writes them out while the
// next products run.
template <Tiling T>
class StoreResult {
 public:
  static constexpr bool splits_k = false;

  __device__ StoreResult(const Arguments& arguments, char* staging, int warp)
      : result_(arguments.result), ring_(shared_address(staging) + warp * boxes * box_bytes) {
    if (warp == 0 && elect_lane()) prefetch(result_);
  }

  __device__ NoInputs start_loads(const Tile&) const { return {}; }

  __device__ void write(const Tile& tile, const Accumulators<T>& accumulators, NoInputs) {
#pragma unroll
    for (int i = 0; i < T.consumer_rows() / 64; ++i) {
#pragma unroll
      for (int column = 0; column < T.columns; column += 64) {
        const SharedAddress box = ring_ + filled_++ % boxes * box_bytes;
        wait_for_stores<boxes - 1>();
        __syncwarp();
        fill(box, accumulators[i], column / 8);
        fence_for_copies();
        __syncwarp();
        if (elect_lane()) store_box(result_, tile.column + column, tile.row + 64 * i, box);
      }
    }
  }

  __device__ void finish() const { wait_for_stores<0>(); }

 private:
  static constexpr int box_bytes = 16 * 128;
  static constexpr int boxes = T.staging_bytes() / consumer_warps / box_bytes;
  static_assert(boxes > 0);

  __device__ static void fill(SharedAddress box, const Fragment<T.columns>& fragment, int first) {
    const int row = lane_index() % 16;
#pragma unroll
    for (int j = 0; j < 8; j += 2) {
      const auto matrix = [&](int i) { return round_pair(fragment.pair(first + j + i / 2, i % 2)); };
      const int swizzled = (j + lane_index() / 16) ^ row % 8;
      store_matrices(box + row * 128 + swizzled * 16, matrix(0), matrix(1), matrix(2), matrix(3));
    }
  }

  const TensorMap& result_;
  SharedAddress ring_;
  unsigned filled_ = 0;
};

// Writes an f32 matrix for each split of K, for add_partials.
template <Tiling T>
class StorePartials {
 public:
  static constexpr bool splits_k = true;

  __device__ StorePartials(const Arguments& arguments, char*, int) : arguments_(arguments) {}

  __device__ NoInputs start_loads(const Tile&) const { return {}; }

  __device__ void write(const Tile& tile, const Accumulators<T>& accumulators, NoInputs) const {
    const int m = arguments_.m, n = arguments_.n, column = tile.column + lane_index() % 4 * 2;
#pragma unroll
    for (int half = 0; half < T.consumer_rows() / 32; ++half) {
      const int row = tile.row + half / 2 * 64 + half % 2 * 8 + lane_index() / 4;
      float* to = arguments_.buffers.partials + (1LL * tile.split * m + row) * n + column;
#pragma unroll
      for (int j = 0; j < T.columns / 8; ++j) {
        if (row < m && column + 8 * j < n)
          *reinterpret_cast<float2*>(to + 8 * j) = accumulators[half / 2].pair(j, half % 2);
      }
    }
  }

  __device__ void finish() const {}

 private:
  const Arguments& arguments_;
};

}  // namespace prototype

#pragma once

// The epilogue that applies a formula (see formulas.cuh).
//
// Each warp rounds a slab of 8 rows to bf16 and passes it through shared memory, after which a lane holds 8 neighbours
// in a row, as in a streaming kernel. A lane keeps its columns for the whole kernel, so it loads their vectors once and
// keeps their sums in registers. For that, tiles must run along rows, and the grid must hold whole rows of tiles.

#include "formulas.cuh"
#include "product.cuh"

namespace prototype {

template <Tiling T, class Formula>
class ApplyFormula {
  static constexpr int lanes_per_row = T.columns / 8;
  static constexpr int rows_per_pass = 32 / lanes_per_row;
  static constexpr int passes_per_slab = 8 / rows_per_pass;
  static constexpr int slabs = T.consumer_rows() / 32;
  static constexpr int passes = slabs * passes_per_slab;
  static constexpr int row_bytes = 2 * T.columns + 16;  // padded against bank conflicts
  static constexpr int slab_bytes = 8 * row_bytes;
  static_assert(consumer_warps * slab_bytes <= T.staging_bytes() && Formula::sums * T.columns * 4 <= slab_bytes);

  // Inputs are loaded as many passes ahead as the registers allow, the first of them before the tile's products.
  static constexpr int spare_bytes = 176 * 4 - sizeof(Accumulators<T>) - sizeof(Formula) - sizeof(Sums<Formula>);
  static constexpr int passes_ahead = spare_bytes / int{sizeof(typename Formula::Inputs)};

 public:
  static constexpr bool splits_k = false;

  struct Inputs {
    typename Formula::Inputs of_pass[passes];
  };

  __device__ ApplyFormula(const Arguments& arguments, char* staging, int warp)
      : arguments_(arguments),
        staging_(staging),
        warp_(warp),
        column_(block_column() + lane_index() % lanes_per_row * 8),
        formula_(arguments.buffers, has_columns() ? column_ : 0) {}

  __device__ Inputs start_loads(const Tile& tile) const {
    Inputs inputs;
    load(inputs, tile, 0, passes_ahead);
    return inputs;
  }

  __device__ void write(const Tile& tile, const Accumulators<T>& accumulators, Inputs& inputs) {
    const char* mine = slab(warp_) + lane_row() * row_bytes + lane_index() % lanes_per_row * 16;
#pragma unroll
    for (int i = 0; i < slabs; ++i) {
      stage(accumulators[i / 2], i % 2);
      load(inputs, tile, i * passes_per_slab + passes_ahead, passes_per_slab);
#pragma unroll
      for (int j = 0; j < passes_per_slab; ++j) {
        const int pass = i * passes_per_slab + j;
        if (!is_inside(tile, pass)) continue;
        const Bf16x8 product = *reinterpret_cast<const Bf16x8*>(mine + j * rows_per_pass * row_bytes);
        const unsigned at = index(tile, pass);
        formula_(product, inputs.of_pass[pass], at, sums_).store(arguments_.buffers.result, at);
      }
    }
  }

  // Writes the block's sums as one partial, for add_partials.
  __device__ void finish() {
    if constexpr (Formula::sums > 0) {
      stage_sums();
      sync_consumers();
      const int column = warp_ * 32 + lane_index(), n = arguments_.n;
      if (column >= T.columns || block_column() + column >= n) return;
      const int partial = blockIdx.x / T.cluster / T.column_tiles(n) * T.cluster + cluster_rank<T>();
      for (int sum = 0; sum < Formula::sums; ++sum) {
        float total = 0;
        for (int warp = 0; warp < consumer_warps; ++warp) total += staged_sums(warp, sum)[column];
        arguments_.buffers.partials[(partial * Formula::sums + sum) * n + block_column() + column] = total;
      }
    }
  }

 private:
  __device__ static int lane_row() { return lane_index() / lanes_per_row; }

  // A pass's first row, from the warp's.
  __device__ static int pass_row(int pass) { return pass * rows_per_pass / 16 * 64 + pass * rows_per_pass % 16; }

  __device__ int block_column() const { return blockIdx.x / T.cluster % T.column_tiles(arguments_.n) * T.columns; }
  __device__ bool has_columns() const { return lane_row() < rows_per_pass && column_ < arguments_.n; }
  __device__ char* slab(int warp) const { return staging_ + warp * slab_bytes; }
  __device__ float* staged_sums(int warp, int sum) const {
    return reinterpret_cast<float*>(slab(warp)) + sum * T.columns;
  }

  __device__ bool is_inside(const Tile& tile, int pass) const {
    return pass_row(pass) < (has_columns() ? arguments_.m - tile.row - lane_row() : 0);
  }

  __device__ unsigned index(const Tile& tile, int pass) const {
    return 1U * (tile.row + lane_row() + pass_row(pass)) * (arguments_.n >> 3) + (column_ >> 3);
  }

  // Lanes outside the matrix load its first elements, which costs less than a branch.
  __device__ void load(Inputs& inputs, const Tile& tile, int first, int count) const {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      if (pass >= first && pass < first + count)
        inputs.of_pass[pass] = formula_.load(is_inside(tile, pass) ? index(tile, pass) : 0);
    }
  }

  __device__ void stage(const Fragment<T.columns>& fragment, int half) const {
    const SharedAddress to = shared_address(slab(warp_)) + lane_index() % 8 * row_bytes + lane_index() / 8 * 16;
    __syncwarp();
#pragma unroll
    for (int j = 0; j < T.columns / 8; j += 4) {
      const auto matrix = [&](int i) { return round_pair(fragment.pair(j + i, half)); };
      store_matrices(to + j * 16, matrix(0), matrix(1), matrix(2), matrix(3));
    }
    __syncwarp();
  }

  __device__ void stage_sums() const {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Formula::sums * 8; ++i) {
      float total = sums_[i / 8][i % 8];
      for (int rows = 1; rows < rows_per_pass; rows *= 2) total += __shfl_xor_sync(~0u, total, rows * lanes_per_row);
      if (lane_row() == 0) staged_sums(warp_, i / 8)[lane_index() * 8 + i % 8] = total;
    }
  }

  const Arguments& arguments_;
  char* staging_;
  int warp_;
  int column_;
  Formula formula_;
  Sums<Formula> sums_ = {};
};

}  // namespace prototype

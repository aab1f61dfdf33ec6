#pragma once

// The product's skeleton. One block stays on each SM and walks a list of tiles. One of its threads copies operands into
// a ring of stages, and two warpgroups multiply them and hand each tile to an epilogue.

#include "wgmma.cuh"

namespace prototype {

struct Tile {
  int row, column;
  int split;
  int first_step, steps;  // along K, in units of tile_depth
};

template <Tiling T>
using Accumulators = Fragment<T.columns>[T.consumer_rows() / 64];

template <Tiling T>
struct SharedMemory {
  struct Stage {
    unsigned short a[T.rows * tile_depth];
    unsigned short b[T.columns * tile_depth];
  };

  Stage stages[T.stages];
  char staging[T.staging_bytes()];  // the epilogue's
  Barrier full[T.stages];           // counts a stage's bytes in
  Barrier empty[T.stages];          // counts out the warps that read it, in the whole cluster
  Barrier turn[2];                  // lets a ping-pong consumer start its products
};

template <Tiling T>
__device__ int cluster_rank() {
  return blockIdx.x % T.cluster;
}

template <Tiling T, bool SplitsK, class Visit>
__device__ void for_each_tile(const Arguments& arguments, Visit visit) {
  const unsigned rows = T.row_tiles(arguments.m), columns = T.column_tiles(arguments.n);
  const unsigned tiles = rows * columns, steps = ceil_div(arguments.k, tile_depth);
  const unsigned splits = SplitsK ? arguments.splits : 1, fastest = arguments.rows_first ? rows : columns;
  for (unsigned item = blockIdx.x / T.cluster; item < tiles * splits; item += gridDim.x / T.cluster) {
    const unsigned split = SplitsK ? item / tiles : 0, tile = item - split * tiles;
    const int outer = tile / fastest, inner = tile % fastest;
    const int first_step = split * steps / splits, last_step = (split + 1) * steps / splits;
    visit(Tile{.row = ((arguments.rows_first ? inner : outer) * T.cluster + cluster_rank<T>()) * T.rows,
               .column = (arguments.rows_first ? outer : inner) * T.columns,
               .split = int(split),
               .first_step = first_step,
               .steps = last_step - first_step});
  }
}

// Loads this block's share of an operand that `Blocks` blocks have in common.
template <Major Axis, int Extent, int Blocks>
__device__ void load_operand(const void* operand, const TensorMap& map, int mn, int k, Barrier& full) {
  const SharedAddress to = shared_address(operand);
  const int share = blockIdx.x % Blocks * (Axis == Major::k ? Extent : tile_depth) / Blocks;
  if constexpr (Axis == Major::k) {
    load_box<Blocks>(to + share * 128, map, k, mn + share, full);
  } else {
#pragma unroll
    for (int box = 0; box < Extent; box += 64)
      load_box<Blocks>(to + (box + share) * 128, map, mn + box, k + share, full);
  }
}

template <Tiling T, Major A, Major B, bool SplitsK>
__device__ void produce(const Arguments& arguments, SharedMemory<T>& shared) {
  unsigned position = 0;
  const auto next_empty_stage = [&] {
    const unsigned stage = position % T.stages, lap = position / T.stages;
    shared.empty[stage].wait(lap - 1);
    ++position;
    return stage;
  };
  for_each_tile<T, SplitsK>(arguments, [&](const Tile& tile) {
#pragma unroll 1
    for (int step = 0; step < tile.steps; ++step) {
      const int stage = next_empty_stage(), k = (tile.first_step + step) * tile_depth;
      Barrier& full = shared.full[stage];
      full.arrive_expecting(T.stage_bytes());
      load_operand<A, T.rows, 1>(shared.stages[stage].a, arguments.a, tile.row, k, full);
      load_operand<B, T.columns, T.cluster>(shared.stages[stage].b, arguments.b, tile.column, k, full);
    }
  });
  // A block must outlive its neighbours' arrivals at its barriers.
  if constexpr (T.cluster > 1) {
    for (int stage = 0; stage < T.stages; ++stage) next_empty_stage();
  }
}

template <Tiling T>
__device__ void release_stage(SharedMemory<T>& shared, unsigned position) {
  Barrier& empty = shared.empty[position % T.stages];
  if (lane_index() < T.cluster) T.cluster == 1 ? empty.arrive() : empty.arrive_in(lane_index());
}

// Waits for a stage, and starts its products for the 64-row fragments from `row` on.
template <Tiling T, Major A, Major B>
__device__ void multiply_stage(Accumulators<T>& accumulators, SharedMemory<T>& shared, unsigned position, int row,
                               bool accumulate) {
  const auto& stage = shared.stages[position % T.stages];
  const SharedAddress a = shared_address(stage.a) + row * 128, b = shared_address(stage.b);
  shared.full[position % T.stages].wait(position / T.stages);
  begin_products();
#pragma unroll
  for (int k = 0; k < tile_depth; k += 16) {
#pragma unroll
    for (int i = 0; i < T.consumer_rows() / 64; ++i) {
      accumulators[i].template multiply<A, B>(describe<A>(a + i * 64 * 128, k), describe<B>(b, k), accumulate || k > 0);
    }
  }
  commit_products();
}

template <Tiling T, Major A, Major B, class Epilogue>
__device__ void consume(const Arguments& arguments, SharedMemory<T>& shared, int warp) {
  constexpr bool ping_pong = T.schedule == Schedule::ping_pong;
  const int consumer = warp / 4, consumer_row = ping_pong ? 0 : consumer * T.consumer_rows();
  Epilogue epilogue(arguments, shared.staging, warp);
  unsigned position = 0, tiles = 0;

  for_each_tile<T, Epilogue::splits_k>(arguments, [&](Tile tile) {
    const unsigned turn = tiles++;
    if (ping_pong && turn % 2 != consumer) {
      position += tile.steps;
      return;
    }
    tile.row += consumer_row + warp % 4 * 16;
    auto inputs = epilogue.start_loads(tile);

    Accumulators<T> accumulators;
    if (ping_pong) shared.turn[consumer].wait(turn / 2 + consumer - 1);
    // The first step stands apart to show ptxas that the last tile's accumulators are dead.
    multiply_stage<T, A, B>(accumulators, shared, position++, consumer_row, false);
#pragma unroll 1
    for (int step = 1; step < tile.steps; ++step, ++position) {
      multiply_stage<T, A, B>(accumulators, shared, position, consumer_row, true);
      wait_for_products<1>();
      release_stage(shared, position - 1);
    }
    if (ping_pong && lane_index() == 0) shared.turn[1 - consumer].arrive();
    wait_for_products<0>();
    release_stage(shared, position - 1);
#pragma unroll
    for (auto& fragment : accumulators) fragment.pin();

    epilogue.write(tile, accumulators, inputs);
  });
  epilogue.finish();
}

// Multiplies A, m by k, by B, k by n. Each consumer warp has its own Epilogue, and the tiles that it is given start at
// that warp's first row.
template <Tiling T, Major A, Major B, class Epilogue>
__global__ void __launch_bounds__(block_threads, 1) product(const __grid_constant__ Arguments arguments) {
  static_assert(sizeof(SharedMemory<T>) <= shared_bytes);
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<SharedMemory<T>*>(memory);

  const int warp = warp_index();
  if (warp == 0 && elect_lane()) {
    prefetch(arguments.a);
    prefetch(arguments.b);
    for (Barrier& full : shared.full) full.init(1);
    for (Barrier& empty : shared.empty) empty.init(4 * T.consumers_per_tile() * T.cluster);
    for (Barrier& turn : shared.turn) turn.init(4);
    fence_for_copies();
  }
  T.cluster == 1 ? __syncthreads() : sync_cluster();
  follow_previous_kernel();

  if (warp < 4) {
    shrink_registers<40>();
    if (warp == 0 && elect_lane()) produce<T, A, B, Epilogue::splits_k>(arguments, shared);
  } else {
    grow_registers<232>();
    consume<T, A, B, Epilogue>(arguments, shared, warp - 4);
  }
}

}  // namespace prototype

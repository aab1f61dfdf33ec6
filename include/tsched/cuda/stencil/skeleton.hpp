#pragma once

// The two kernels of a region with a stencil. `StencilWriter` replaces each @name with constants or scalar code.

#include <string_view>

namespace tsched::detail::cuda {

/// For each of its tiles, a block computes the source once into a box of shared memory, halo included, and then the
/// region's rows from that box. Meanwhile the next tile's operands are on their way, as asynchronous copies.
inline constexpr std::string_view stencil_sweep = R"cuda(
@constants

// Starts to copy N elements to shared memory, or zeros unless `inside`.
template <int T, int N, class I> FN void copy(char* to, const char* memory, I offset, bool inside) {
  constexpr int bytes = Pack<T, N>::bytes, piece = bytes < 16 ? bytes : 16;
  const char* from = memory + (inside ? T == BIT ? offset >> 3 : (i64)offset * (bits<T> / 8) : 0);
#if __CUDA_ARCH__ >= 800
  if constexpr (bytes >= 4) {
    EACH(i, bytes / piece) {
      const unsigned at = __cvta_generic_to_shared(to + i * piece), read = inside ? piece : 0;
      if constexpr (piece == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(at), "l"(from + i * piece), "r"(read) : "memory");
      else asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" :: "r"(at), "l"(from), "n"(piece), "r"(read) : "memory");
    }
    return;
  }
#endif
  struct alignas(piece) Bytes { char each[bytes]; };
  *(Bytes*)to = inside ? *(const Bytes*)from : Bytes{};
}

FN void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

struct Tile { Index image; int line, column; };

FN Tile tile_at(Count number) {
  return {(Index)(number / (Down::tiles * Across::tiles)), (int)(number / Across::tiles % Down::tiles) * Down::tile,
          (int)(number % Across::tiles) * Across::tile};
}

// To copy and to stage, a thread takes a run of lanes in some of the pixels. It stages only what it copied itself.
constexpr int RUNS = LANES / RUN, COPIERS = THREADS / RUNS, AT_ONCE = RUN == 1 ? 4 : 1;
#define MY_PIXELS(count) _Pragma("unroll AT_ONCE") for (unsigned pixel = threadIdx.x / RUNS; pixel < (count); pixel += COPIERS)

// The source at so many lines and columns from the window's corner, for pixel (i, j) of the patch.
#define TAP(down, across, l) get(window[i * Down::step + (down)][j * Across::step + (across)], l)

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) @name(@parameters) {
  wait_for_earlier_kernels();
  @slots
  extern __shared__ __align__(16) char box[];
  char* const source_copies = box + BOX_BYTES;
  char* const tables = source_copies + SOURCE_COPIES_BYTES + 2 * ROW_COPIES_BYTES;
  const int first_lane = blockIdx.x % LANE_TILES * LANES, part = blockIdx.x / LANE_TILES;
  const auto exists = [&](int own) { return ALL_LANES % LANES == 0 || first_lane + own < ALL_LANES; };
  const int my_run = threadIdx.x % RUNS * RUN, my_vector = threadIdx.x % (LANES / V) * V;
  const bool copier = threadIdx.x < COPIERS * RUNS && exists(my_run);
  const bool live = true;

  const auto row_copies_of = [&](int turn) { return source_copies + SOURCE_COPIES_BYTES + turn % 2 * ROW_COPIES_BYTES; };
  const auto fetch = [&](const Tile tile, char* row_copies) {
    const Index image = tile.image, lane = first_lane + my_run;
    MY_PIXELS(Down::staged * Across::staged) {
      const int source_line = tile.line * Down::step + Down::reach + Down::skip + pixel / Across::staged;
      const int source_column = tile.column * Across::step + Across::reach + Across::skip + pixel % Across::staged;
      if ((unsigned)source_line >= Down::source || (unsigned)source_column >= Across::source) continue;
      const int place = pixel * LANES + my_run;
      @copy_source
    }
    MY_PIXELS(Down::tile * Across::tile) {
      const int line = tile.line + pixel / Across::tile, column = tile.column + pixel % Across::tile;
      if (Down::grid % Down::tile != 0 && line >= Down::grid) continue;
      if (Across::grid % Across::tile != 0 && column >= Across::grid) continue;
      const int place = pixel * LANES + my_run;
      @copy_rows
    }
  };

  const auto stage = [&](const Tile tile) {
    const Index image = tile.image, lane = first_lane + my_run, own = my_run;
    @before_source
    MY_PIXELS(Down::staged * Across::staged) {
      const int down = Down::skip + pixel / Across::staged, across = Across::skip + pixel % Across::staged;
      const int source_line = tile.line * Down::step + Down::reach + down;
      const int source_column = tile.column * Across::step + Across::reach + across;
      char* const to = box + ((down * Across::box + across) * LANES + my_run) * (bits<STAGED> / 8);
      float value[RUN] = {};
      if ((unsigned)source_line < Down::source && (unsigned)source_column < Across::source) {
        const int place = pixel * LANES + my_run;
        @source
        store<STAGED, RUN>(to, 0, value);
      } else {
        store<STAGED, RUN>(to, 0, value);
      }
    }
  };

  float totals[TOTALS + 1][V] = {};
  const auto slide = [&](const Tile tile, const char* row_copies, const int pass) __attribute__((always_inline)) {
    const Index image = tile.image, lane = first_lane + my_vector, own = my_vector;
    @before_rows
    _Pragma("unroll 1") for (unsigned patch = threadIdx.x / (LANES / V); patch < Down::patches * Across::patches; patch += DEPTH) {
      const int top = patch / Across::patches * Down::patch, left = patch % Across::patches * Across::patch;
      if (Down::grid % Down::tile != 0 && tile.line + top >= Down::grid) continue;
      if (Across::grid % Across::tile != 0 && tile.column + left >= Across::grid) continue;
      const char* const corner = box + ((top * Down::step * Across::box + left * Across::step) * LANES + my_vector) * (bits<STAGED> / 8);
      Pack<STAGED, V> window[Down::window][Across::window];
      EACH(i, Down::patch) {
        const int line = tile.line + top + i;
        if (Down::grid % Down::patch != 0 && line >= Down::grid) break;
        EACH(down, Down::span) {
          if (i > 0 && down < Down::span - Down::step) continue;
          const int next = i * Down::step + down;
          EACH(across, Across::window) window[next][across] = load<STAGED, V>(corner, (next * Across::box + across) * LANES, true);
        }
        EACH(j, Across::patch) {
          const int column = tile.column + left + j;
          if (Across::grid % Across::patch != 0 && column >= Across::grid) break;
          const int place = ((top + i) * Across::tile + left + j) * LANES + my_vector;
          @row
        }
      }
    }
  };

  if (copier) fetch(tile_at(part), row_copies_of(0));
  _Pragma("unroll 1") for (int own = threadIdx.x; own < LANES && exists(own); own += THREADS) {
    const Index lane = first_lane + own;
    @fill_tables
  }
  if (Down::staged < Down::box || Across::staged < Across::box) {
    for (int i = threadIdx.x; i < BOX_BYTES / 16; i += THREADS) ((uint4*)box)[i] = {};
  }

  const bool slider = threadIdx.x < DEPTH * (LANES / V);
  int turn = 0;
  _Pragma("unroll 1") for (Count number = part; number < TILES; number += PARTS, ++turn) {
    wait_for_copies();
    __syncthreads();
    if (copier) stage(tile_at(number));
    if (copier && number + PARTS < TILES) fetch(tile_at(number + PARTS), row_copies_of(turn + 1));
    __syncthreads();
    if (slider && exists(my_vector)) slide(tile_at(number), row_copies_of(turn), 0);
    if constexpr (PASSES > 1) {
      __syncwarp();
      if (slider && exists(my_vector)) slide(tile_at(number), row_copies_of(turn), 1);
    }
  }

  if constexpr (TOTALS > 0) {
    float* const table = (float*)box;
    __syncthreads();
    if (slider) EACH(k, TOTALS) store<F32, V>(box, (threadIdx.x / (LANES / V) * TOTALS + k) * LANES + my_vector, totals[k]);
    __syncthreads();
    for (int i = threadIdx.x; i < TOTALS * LANES; i += THREADS) {
      float total = table[i];
      EACH(other, DEPTH - 1) total += table[(other + 1) * TOTALS * LANES + i];
      if (exists(i % LANES)) ((float*)workspace)[((i64)part * TOTALS + i / LANES) * ALL_LANES + first_lane + i % LANES] = total;
    }
  }
}
)cuda";

/// Adds up the parts' totals in a fixed order, and computes what follows from them.
inline constexpr std::string_view stencil_finish = R"cuda(
extern "C" __global__ void __launch_bounds__(SPLITS * TOTALS * FINISH_LANES) @name(@parameters) {
  wait_for_earlier_kernels();
  @slots
  __shared__ float table[SPLITS][TOTALS][FINISH_LANES];
  const int own = threadIdx.x % FINISH_LANES, k = threadIdx.x / FINISH_LANES % TOTALS, split = threadIdx.x / (FINISH_LANES * TOTALS);
  const Index lane = blockIdx.x * FINISH_LANES + own;
  const bool live = threadIdx.x < FINISH_LANES && lane < ALL_LANES;
  @loads
  float total = 0;
  _Pragma("unroll 16") for (int turn = 0; turn < (PARTS + SPLITS - 1) / SPLITS; ++turn) {
    const int part = turn * SPLITS + split;
    total += get(load<F32, 1>(workspace, ((i64)part * TOTALS + k) * ALL_LANES + lane, part < PARTS && lane < ALL_LANES), 0);
  }
  table[split][k][own] = total;
  __syncthreads();
  if (split == 0) {
    EACH(other, SPLITS - 1) total += table[other + 1][k][own];
    table[0][k][own] = total;
  }
  __syncthreads();
  if (!live) return;
  @lanes
}
)cuda";

}  // namespace tsched::detail::cuda

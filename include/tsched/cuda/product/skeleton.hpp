#pragma once

// The device code that every generated product shares. `generate.hpp` puts a problem's constants and the tensor cores'
// instruction before it, and the epilogue after it.

#include <string_view>

namespace tsched::detail::cuda {

/// One block stays on each processor and walks a list of tiles. One of its threads copies operands into a ring of
/// stages. Two warpgroups, the consumers, multiply them: each half of every tile, or with `ping_pong` every other tile,
/// so that one's epilogue overlaps the other's products.
///
/// A convolution either `gathers` each tap's pixels into a stage of their own, or works on `patches`: see `Patches`.
/// Its weight gradient `shifts`: a tile is one row of the filter, for 64 channels. See `ProductProblem`.
inline constexpr std::string_view pipeline_source = R"cuda(
constexpr int consumer_rows = ping_pong ? tile_rows : tile_rows / 2;
constexpr unsigned steps_per_tap = (depth + 63) / 64, all_steps = (patches ? 1 : taps) * steps_per_tap;
constexpr int halo = (across.size - 1) * across.dilation;
constexpr int slab_row_bytes = 2 * tile_columns + 16;  // padded against bank conflicts

struct SharedMemory {
  char left[stage_count][left_bytes];
  char right[patches ? steps_per_tap * taps : stage_count][right_bytes];
  char slabs[8][8 * slab_row_bytes];  // one for each consumer warp's epilogue
  Barrier full[stage_count];          // counts a stage's bytes in
  Barrier empty[stage_count];         // counts out the warps that read it
  Barrier filter;                     // counts in a filter that stays
  Barrier turn[2];                    // lets a ping-pong consumer start its products
};
static_assert(sizeof(SharedMemory) <= shared_bytes);

struct Tile {
  int row, column, split, first_step, steps;
};

// Where a place in the list of tiles' rows lies in an image.
struct Place {
  int image, x, y;
};

FN Place place_of(unsigned row) {
  const unsigned strip = row / patch.strip_rows, own = row % patch.strip_rows;
  return {int(strip / patch.strips), int(strip % patch.strips * patch.width + own % patch.pitch), int(own / patch.pitch)};
}

// Its row in the product, or one past the last.
FN int product_row(unsigned row) {
  if constexpr (!patches) return row;
  const Place at = place_of(row);
  const bool is_real = row % patch.strip_rows % patch.pitch < patch.width && at.x < across.windows && at.y < down.windows;
  return is_real ? (at.image * down.windows + at.y) * across.windows + at.x : rows;
}

// How many pixels of its first line lie before a tile.
FN unsigned indent_of(const Tile& tile) { return unsigned(tile.row) / tile_rows * tile_rows % patch.strip_rows % patch.pitch; }

// Where the grid holds whole rows of tiles, a block always has the same columns.
FN int block_column() { return blockIdx.x % column_tiles * tile_columns; }

// The list of tiles goes through the product band by band, and within a band across it first.
struct InBand {
  unsigned across, along;
};

FN InBand in_band(unsigned tile) {
  constexpr unsigned width = rows_first ? row_tiles : column_tiles, length = row_tiles * column_tiles / width;
  constexpr unsigned last_band = (width - 1) % band + 1;
  const unsigned start = band < width ? tile / (band * length) * band : 0, own = tile - start * length;
  return start + band > width ? InBand{start + own % last_band, own / last_band} : InBand{start + own % band, own / band};
}

template <class Visit> FN void for_each_tile(bool skips, Visit visit) {
  constexpr unsigned tiles = row_tiles * column_tiles;
  for (unsigned item = blockIdx.x; item < tiles * splits && !skips; item += blocks) {
    const unsigned split = splits > 1 ? item / tiles : 0, tile = item - split * tiles;
    const InBand at = in_band(tile);
    const unsigned row = rows_first ? at.across : at.along, column = rows_first ? at.along : at.across;
    const unsigned first = (u64)split * all_steps / splits, last = (u64)(split + 1) * all_steps / splits;
    visit(Tile{int(backwards ? row_tiles - 1 - row : row) * tile_rows, int(column) * tile_columns, int(split), int(first), int(last - first)});
  }
}

template <bool AlongDepth, int Extent> FN void load_operand(const char* to, const TensorMap& map, int first, int tap, int k, Barrier& full) {
  if constexpr (AlongDepth) load_box(shared_address(to), map, k, tap, first, full);
  else EACH(box, (Extent + 63) / 64) load_box(shared_address(to) + box * 64 * 128, map, first + 64 * box, tap, k, full);
}

// A tile of a weight gradient.
struct FilterRow {
  int row, channel;
};

FN FilterRow filter_row(const Tile& tile) {
  constexpr unsigned per_row = column_tiles / down.size;
  return {int(unsigned(tile.column) / tile_columns / per_row), int(unsigned(tile.column) / tile_columns % per_row * 64)};
}

FN void load_shifted(SharedMemory& shared, unsigned stage, const TensorMap& left, const TensorMap& right, const Tile& tile, unsigned k) {
  const unsigned x = k % (across.windows + halo), line = k / (across.windows + halo), y = line % down.windows, image = line / down.windows;
  Barrier& full = shared.full[stage];
  full.arrive_expecting(left_bytes + (64 + halo) * 128);
  EACH(box, tile_rows / 64) load_windows(shared_address(shared.left[stage]) + box * 64 * 128, left, tile.row + 64 * box, x, y, image, 0, 0, full);
  load_windows(shared_address(shared.right[stage]), right, filter_row(tile).channel, x - across.padding, y - down.padding, image, 0,
               filter_row(tile).row * down.dilation, full);
}

FN void produce(SharedMemory& shared, const TensorMap& left, const TensorMap& right, bool skips) {
  const auto load_right = [&](const char* to, int column, int tap, int k, Barrier& full) {
    load_operand<right_along_depth, tile_columns>(to, right, column, mirrored ? taps - 1 - tap : tap, k, full);
  };
  if (patches && !skips) {
    shared.filter.arrive_expecting(sizeof shared.right);
    for (int i = 0; i < steps_per_tap * taps; ++i) load_right(shared.right[i], block_column(), i % taps, i / taps * 64, shared.filter);
  }
  unsigned position = 0;
  for_each_tile(skips, [&](const Tile& tile) {
    const unsigned line = unsigned(tile.row) / across.windows;
    const Place first = patches ? place_of(tile.row - indent_of(tile))
                                : Place{int(line / down.windows), int(unsigned(tile.row) % across.windows), int(line % down.windows)};
    const int x = first.x * across.stride - across.padding, y = first.y * down.stride - down.padding;
    _Pragma("unroll 1") for (unsigned step = tile.first_step; step < tile.first_step + tile.steps; ++step, ++position) {
      const unsigned tap = gathers ? step / steps_per_tap : 0, k = (step - tap * steps_per_tap) * 64, stage = position % stage_count;
      const char* to = shared.left[stage];
      Barrier& full = shared.full[stage];
      shared.empty[stage].wait(position / stage_count - 1);
      if (shifts) { load_shifted(shared, stage, left, right, tile, k); continue; }
      full.arrive_expecting(patches ? patch.lines * patch.pitch * 128 : left_bytes + right_bytes);
      if (patches) load_patch(shared_address(to), left, k, x, y, first.image, full);
      else if (gathers) load_windows(shared_address(to), left, k, x, y, first.image, tap % across.size * across.dilation, tap / across.size * down.dilation, full);
      else load_operand<left_along_depth, tile_rows>(to, left, tile.row, 0, k, full);
      if (!patches) load_right(shared.right[stage], tile.column, tap, k, full);
    }
  });
}

// For each 64 rows, lane l of warp w holds rows 16w + l / 4 and 8 below it, at columns 8j + 2 (l % 4) and the next.
struct Accumulators {
  float d[consumer_rows / 64][tile_columns / 2];

  // Slab s is 8 rows of a warp's, from row 64 (s / 2) + 8 (s % 2).
  __device__ float2 pair(int slab, int j) const { return {d[slab / 2][4 * j + slab % 2 * 2], d[slab / 2][4 * j + slab % 2 * 2 + 1]}; }
};

// One warp of a consumer. The tiles that it gives out start at its own first row.
struct Consumer {
  SharedMemory& shared;
  const int warp;
  const bool skips;
  unsigned position = 0, turn = 0;

  __device__ int group() const { return warp / 4; }
  __device__ int first_row() const { return ping_pong ? 0 : group() * consumer_rows; }

  template <class Visit> __device__ void for_each_tile(Visit visit) {
    ::for_each_tile(skips, [&](Tile tile) {
      tile.row += first_row() + warp % 4 * 16;
      if (ping_pong && turn % 2 != group()) position += tile.steps;
      else visit(tile);
      ++turn;
    });
  }

  __device__ void multiply(const Tile& tile, Accumulators& sums) {
    if (patches) shared.filter.wait(0);
    if (ping_pong) shared.turn[group()].wait(turn / 2 + group() - 1);
    // The first step stands apart to show ptxas that the last tile's accumulators are dead.
    multiply_stage(sums, tile, 0, false);
    _Pragma("unroll 1") for (int step = 1; step < tile.steps; ++step) {
      multiply_stage(sums, tile, step, true);
      wait_for_products<1>();
      release(position - 2);
    }
    if (ping_pong && lane_index() == 0) shared.turn[1 - group()].arrive();
    wait_for_products<0>();
    release(position - 1);
    EACH(i, consumer_rows / 64) settle(sums.d[i]);
  }

 private:
  __device__ void multiply_stage(Accumulators& sums, const Tile& tile, int step, bool adds) {
    const unsigned stage = position % stage_count;
    const unsigned left = shared_address(shared.left[stage]) + (first_row() + (patches ? indent_of(tile) : 0)) * 128;
    const unsigned right = shared_address(shared.right[patches ? step * taps : stage]);
    shared.full[stage].wait(position / stage_count);
    begin_products();
    EACH(tap, patches ? taps : 1) EACH(k, depth < 64 ? (depth + 15) / 16 : 4) EACH(i, consumer_rows / 64) {
      const int row = tap / across.size * down.dilation * patch.pitch + tap % across.size * across.dilation + 64 * i;
      multiply_add(sums.d[i], describe<left_along_depth>(left, row * 128, 16 * k),
                   describe<right_along_depth, shifts ? across.dilation : 64>(right, tap * right_bytes, 16 * k), adds || tap > 0 || k > 0);
    }
    commit_products();
    ++position;
  }

  __device__ void release(unsigned place) {
    if (lane_index() == 0) shared.empty[place % stage_count].arrive();
  }
};

// Calls `consume` in each consumer warp. If `should_skip` says so, they are given no tiles.
template <class Skip, class Consume> FN void run_product(const TensorMap& left, const TensorMap& right, Skip should_skip, Consume consume) {
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<SharedMemory*>(memory);
  const int warp = warp_index();
  if (warp == 0 && elect_lane()) {
    prefetch_map(left);
    prefetch_map(right);
    for (Barrier& full : shared.full) full.init(1);
    for (Barrier& empty : shared.empty) empty.init(ping_pong ? 4 : 8);
    for (Barrier& turn : shared.turn) turn.init(4);
    shared.filter.init(1);
    fence_for_copies();
  }
  __syncthreads();
  wait_for_earlier_kernels();
  const bool skips = should_skip();
  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == 0 && elect_lane()) produce(shared, left, right, skips);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    Consumer consumer{shared, warp - 4, skips};
    consume(consumer);
  }
}
)cuda";

/// What generated epilogues call. A warp rounds a slab of 8 rows and passes it through shared memory, after which a
/// lane holds 8 neighbours in a row, as in any fused kernel. It takes a slab in one or more *passes*.
inline constexpr std::string_view epilogue_source = R"cuda(
constexpr int lanes_per_row = tile_columns / 8, rows_per_pass = 32 / lanes_per_row;
constexpr int slab_count = consumer_rows / 32, passes_per_slab = 8 / rows_per_pass, passes = slab_count * passes_per_slab;

FN bool has_columns(int first) { return columns % tile_columns == 0 || first + lane_index() % lanes_per_row * 8 < columns; }
// A lane outside the product loads its first columns or rows, which costs less than a branch.
FN int lane_column(int first) { return has_columns(first) ? first + lane_index() % lanes_per_row * 8 : 0; }

FN unsigned rounded(float2 pair) { return two_of<element_type>(pair.x, pair.y); }

// The 8 elements among which lie the partners of a lane's own.
template <int Distance> FN Pack<element_type, 8> partners_at(Pack<element_type, 8> own) {
  if constexpr (Distance >= 8) EACH(i, 4) own.w[i] = __shfl_xor_sync(~0u, own.w[i], Distance / 8);
  return own;
}

// Multiplies a tile, and gives `apply` each row with what `load` has fetched for it. Loads run `Ahead` passes early, the
// first of them before the products.
template <int Ahead, class Load, class Apply> FN void multiply_and_apply(Consumer& consumer, const Tile& tile, Load load, Apply apply) {
  const auto row_of = [&](int pass) {
    return product_row(tile.row + lane_index() / lanes_per_row + pass * rows_per_pass / 16 * 64 + pass * rows_per_pass % 16);
  };
  const auto has_row = [&](int pass) { return (!patches && rows % tile_rows == 0) || row_of(pass) < rows; };
  decltype(load(0)) inputs[passes];
  const auto load_passes = [&](int first, int count) {
    EACH(pass, passes) if (pass >= first && pass < first + count) inputs[pass] = load(has_row(pass) ? row_of(pass) : 0);
  };
  load_passes(0, Ahead);
  Accumulators sums;
  consumer.multiply(tile, sums);

  char* const slab = consumer.shared.slabs[consumer.warp];
  const unsigned matrix_row = shared_address(slab) + lane_index() % 8 * slab_row_bytes + lane_index() / 8 * 16;
  const char* const mine = slab + lane_index() / lanes_per_row * slab_row_bytes + lane_index() % lanes_per_row * 16;
  EACH(s, slab_count) {
    __syncwarp();
    EACH(j, tile_columns / 32) {
      const auto matrix = [&](int i) { return rounded(sums.pair(s, 4 * j + i)); };
      store_matrices(matrix_row + 64 * j, matrix(0), matrix(1), matrix(2), matrix(3));
    }
    __syncwarp();
    load_passes(s * passes_per_slab + Ahead, passes_per_slab);
    EACH(i, passes_per_slab) {
      const int pass = s * passes_per_slab + i;
      const auto product = ::load<element_type, 8>(mine + i * rows_per_pass * slab_row_bytes, 0, true);
      apply(row_of(pass), has_row(pass) && has_columns(tile.column), product, inputs[pass]);
    }
  }
}

// Stores a tile unrounded, in the f32 matrix of its split.
FN void multiply_and_store(Consumer& consumer, const Tile& tile, char* matrices) {
  Accumulators sums;
  consumer.multiply(tile, sums);
  constexpr int channels = shifts ? columns / across.size / down.size : columns, run = shifts ? 64 : tile_columns;
  const int channel = (shifts ? filter_row(tile).channel : tile.column) + lane_index() % 4 * 2;
  const int column = (shifts ? filter_row(tile).row * across.size * channels : 0) + channel;
  EACH(s, slab_count) {
    const int row = tile.row + s / 2 * 64 + s % 2 * 8 + lane_index() / 4;
    float* const to = (float*)matrices + ((i64)tile.split * rows + row) * columns + column;
    EACH(j, tile_columns / 8) {
      if (row < rows && channel + 8 * j % run < channels) *(float2*)(to + 8 * j / run * channels + 8 * j % run) = sums.pair(s, j);
    }
  }
}

// Leaves a row's total over one tile as a partial total, for the next launch.
template <int Op, int T, class R> FN void store_row_total(R total, const Tile& tile, int row, char* partials, i64 stride) {
  _Pragma("unroll") for (int step = lanes_per_row / 2; step > 0; step /= 2) total = fold<Op>(total, __shfl_xor_sync(~0u, total, step));
  if (lane_index() % lanes_per_row == 0 && row < rows) store<T, 1>(partials, tile.column / tile_columns * stride + row, &total);
}

// The same for the totals of a block's columns. Each run of `Lanes` columns is a partial of its own.
template <int Op, int T, int Lanes, class R> FN void store_column_totals(Consumer& consumer, R (&totals)[8], char* partials, int stride) {
  const auto staged = [&](int warp) { return (R*)consumer.shared.slabs[warp]; };
  sync_consumers();
  EACH(l, 8) {
    _Pragma("unroll") for (int step = lanes_per_row; step < 32; step *= 2) totals[l] = fold<Op>(totals[l], __shfl_xor_sync(~0u, totals[l], step));
    if (lane_index() < lanes_per_row) staged(consumer.warp)[lane_index() * 8 + l] = totals[l];
  }
  sync_consumers();
  const int own = consumer.warp * 32 + lane_index(), column = block_column() + own;
  if (own >= tile_columns || column >= columns) return;
  R total = staged(0)[own];
  EACH(warp, 7) total = fold<Op>(total, staged(warp + 1)[own]);
  store<T, 1>(partials, (blockIdx.x / column_tiles * (columns / Lanes) + column / Lanes) * stride + column % Lanes, &total);
}
)cuda";

}  // namespace tsched::detail::cuda

#pragma once

// The device code of flash attention on Hopper. `generate.hpp` puts a problem's constants and the tensor cores'
// instructions before it, and the kernels' entries after it.

#include <string_view>

namespace tsched::detail::cuda {

/// What the three kernels share. Each warpgroup *owns* 64 rows of one head, and its block *streams* the tiles of 64
/// that they meet through a ring of stages: keys for rows of queries, or queries for rows of keys. A product of the two
/// is a *chunk* of scores. A class T has the tiling: see `AttentionTiling`.
inline constexpr std::string_view attention_pipeline_source = R"cuda(
constexpr int group_size = heads / key_heads, box_bytes = 64 * 128;
constexpr int key_boxes = (key_size + 63) / 64, value_boxes = (value_size + 63) / 64;
// The rows of q or k come first, and then those of v or of the result's gradient.
constexpr int values_at = key_boxes * box_bytes, pair_bytes = values_at + value_boxes * box_bytes;
constexpr int query_tiles = (queries + 63) / 64, key_tiles = (keys + 63) / 64;
constexpr float log2_e = 1.44269504f;
#define HIDDEN __int_as_float(0xff800000)

template <int N> struct Count { static constexpr int value = N; };
struct Range { int first, end; };
struct Head { int sequence, head; };

FN char* start_of(char* memory, Strides x, Head at, int bytes = 2) {
  return memory + (x.offset + at.sequence * x.sequence + at.head * x.head) * bytes;
}

// Two queries' figures for backward: less their log totals to base 2, and their results times those results' gradients.
struct alignas(16) Levels { float lowered[2], overlap[2]; };

template <class T> struct SharedMemory {
  char owned[T::groups][T::owned_bytes];
  char streamed[T::stages][pair_bytes];
  Levels levels[T::stages][32];
  Barrier full[T::stages];   // counts a stage's bytes in
  Barrier empty[T::stages];  // counts out its readers
  Barrier loaded;            // counts in the owned rows
  Range seen[4 * T::groups];
};

// Element i of a thread's sums lies so far from its first.
FN constexpr int half_of(int i) { return i / 2 % 2; }
FN constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
FN int lane_column() { return lane_index() % 4 * 2; }

template <int Op> FN float across_row(float x) {
  x = fold<Op>(x, __shfl_xor_sync(~0u, x, 1));
  return fold<Op>(x, __shfl_xor_sync(~0u, x, 2));
}

// The products of the owned rows with a chunk's.
template <int Size, int N> FN void multiply_rows(float (&sums)[N], unsigned owned, unsigned chunk) {
  EACH(k, (Size + 15) / 16)
    multiply_add(sums, describe<true>(owned, k / 4 * box_bytes, k % 4 * 16), describe<true>(chunk, k / 4 * box_bytes, k % 4 * 16), k > 0);
  commit_products();
}

// Adds a chunk's rows, with these weights. Rounded in pairs, sums are already in the order of a left operand.
template <int N, int M> FN void add_rows(float (&sums)[N], const float (&weights)[M], unsigned chunk) {
  unsigned pairs[M / 2];
  EACH(i, M / 2) pairs[i] = two_of<element_type>(weights[2 * i], weights[2 * i + 1]);
  settle(pairs);
  settle(sums);
  begin_products();
  EACH(k, M / 8) multiply_add(sums, pairs + 4 * k, describe<false>(chunk, 0, 16 * k));
  commit_products();
}

template <class T> struct Block {
  static constexpr int length = T::owns_keys ? keys : queries, streamed_length = T::owns_keys ? queries : keys;
  static constexpr int rows = 64 * T::groups;

  SharedMemory<T>& shared;
  const int warp;
  Head at;
  int block_row;

  // Causal blocks differ in length, so the longest of a section start first. A section's heads fit in L2 together.
  __device__ explicit Block(char* memory) : shared(*(SharedMemory<T>*)memory), warp(warp_index()) {
    static_assert(sizeof(SharedMemory<T>) <= T::shared_bytes);
    constexpr unsigned own_heads = T::owns_keys ? key_heads : heads, all = sequences * own_heads, each = (length + rows - 1) / rows;
    const unsigned first = blockIdx.x / (T::section * each) * T::section, rest = blockIdx.x % (T::section * each);
    const unsigned count = all % T::section == 0 ? T::section : smaller<unsigned>(T::section, all - first), n = first + rest % count;
    at = {int(n / own_heads), int(n % own_heads)};
    block_row = (T::owns_keys ? rest / count : each - 1 - rest / count) * rows;
  }

  __device__ int group() const { return T::groups > 1 ? warp / 4 : 0; }
  __device__ int group_row() const { return block_row + 64 * group(); }
  __device__ int lane_row() const { return group_row() + warp % 4 * 16 + lane_index() / 4; }
  __device__ unsigned owned() const { return shared_address(shared.owned[group()]); }

  template <int Boxes> __device__ static void load_rows(const char* to, const TensorMap& map, Head from, int row, Barrier& full) {
    EACH(box, Boxes) load_patch(shared_address(to) + box * box_bytes, map, 64 * box, row, from.head, from.sequence, full);
  }

  __device__ void load_owned(const TensorMap& first, const TensorMap* second) {
    if (warp == 0 && elect_lane()) {
      for (Barrier& full : shared.full) full.init(1);
      for (Barrier& empty : shared.empty) empty.init(4 * T::groups * (T::owns_keys ? 32 : 1));
      shared.loaded.init(1);
      fence_for_copies();
      shared.loaded.arrive_expecting(T::groups * (second ? pair_bytes : values_at));
      EACH(i, T::groups) {
        load_rows<key_boxes>(shared.owned[i], first, at, block_row + 64 * i, shared.loaded);
        if (second) load_rows<value_boxes>(shared.owned[i] + values_at, *second, at, block_row + 64 * i, shared.loaded);
      }
    }
    __syncwarp();
  }

  // The tiles from the first key that the bias does not hide to the last. All threads meet here.
  __device__ Range seen_keys(char* bias_memory) {
    if constexpr (skips_keys) {
      const char* const own = start_of(bias_memory, bias, at, bits<bias_type> / 8);
      Range found{key_tiles, 0};
      _Pragma("unroll 4") for (int key = threadIdx.x; key < keys; key += 2 * rows) {
        if (get(load<bias_type, 1>(own, key, true), 0) != HIDDEN) found = {smaller(found.first, key / 64), key / 64 + 1};
      }
      found = {__reduce_min_sync(~0u, found.first), __reduce_max_sync(~0u, found.end)};
      if (lane_index() == 0) shared.seen[warp] = found;
    }
    __syncthreads();
    if constexpr (!skips_keys) return {0, key_tiles};
    const Range some = shared.seen[lane_index() % (4 * T::groups)];
    return {__reduce_min_sync(~0u, some.first), __reduce_max_sync(~0u, some.end)};
  }

  // The streamed tiles that so many owned rows meet. The scores' gradient needs its zeros too.
  __device__ static Range tiles_of(int first, int count, Range seen) {
    const int last = smaller(first + count, length) - 1;
    constexpr int reach = window > 0 ? window - 1 : queries + keys;
    if (first > last || (T::owns_keys && (last / 64 < seen.first || first / 64 >= seen.end))) return {0, 0};
    if (!T::owns_keys) return causal ? Range{larger(larger(first - reach, 0) / 64, seen.first), smaller(last / 64 + 1, seen.end)} : seen;
    return causal && !by_scores ? Range{first / 64, smaller((last + reach) / 64 + 1, query_tiles)} : Range{0, query_tiles};
  }

  // Keys meet the queries of each head in their group, which come with their `levels`.
  template <class Prepare, class Visit>
  __device__ void stream(const TensorMap& first, const TensorMap& second, char* bias_memory, const Levels* levels, Prepare prepare, Visit visit) {
    constexpr int laps = T::owns_keys ? group_size : 1;
    // Refilling an older stage lets the warpgroups drift apart, so that one's softmax overlaps another's products.
    constexpr int lag = T::groups > 1 && T::stages > 2 ? 2 : 1;
    const Range seen = seen_keys(bias_memory), all = tiles_of(block_row, rows, seen), mine = tiles_of(group_row(), 64, seen);
    const unsigned each = larger(all.end - all.first, 0);
    const auto fetch = [&](unsigned n) {
      const unsigned stage = n % T::stages, lap = laps > 1 ? n / each : 0, tile = all.first + n - lap * each;
      const Head from{at.sequence, T::owns_keys ? at.head * group_size + int(lap) : at.head / group_size};
      Barrier& full = shared.full[stage];
      shared.empty[stage].wait(n / T::stages - 1);
      full.arrive_expecting(pair_bytes + (T::owns_keys ? sizeof shared.levels[0] : 0));
      load_rows<key_boxes>(shared.streamed[stage], first, from, 64 * tile, full);
      load_rows<value_boxes>(shared.streamed[stage] + values_at, second, from, 64 * tile, full);
      if (T::owns_keys) load_bytes(shared.levels[stage], levels + levels_of(from) + 32 * tile, sizeof shared.levels[0], full);
    };
    if (warp == 0 && elect_lane()) {
      _Pragma("unroll 1") for (unsigned n = 0; n < T::stages && n < laps * each; ++n) fetch(n);
    }
    __syncwarp();
    prepare();
    shared.loaded.wait(0);
    unsigned n = 0;
    _Pragma("unroll 1") for (int lap = 0; lap < laps; ++lap) {
      _Pragma("unroll 1") for (int tile = all.first; tile < all.end; ++tile, ++n) {
        if (warp == 0 && n >= lag && n - lag + T::stages < laps * each && elect_lane()) fetch(n - lag + T::stages);
        shared.full[n % T::stages].wait(n / T::stages);
        __syncwarp();
        if (tile >= mine.first && tile < mine.end) visit_chunks(n % T::stages, T::owns_keys ? at.head * group_size + lap : at.head, tile, visit);
        __syncwarp();
        // Tensor cores read a tile for a whole warp, but each lane reads its own `levels`.
        if (T::owns_keys || lane_index() == 0) shared.empty[n % T::stages].arrive();
      }
    }
  }

  __device__ static i64 levels_of(Head of) { return ((i64)of.sequence * heads + of.head) * query_tiles * 32; }

  struct Chunk {
    Head query_head;
    int first;  // of the streamed rows
    unsigned rows;
    const Levels* levels;
  };

  // A ragged end gets a narrower chunk. The count is of a thread's scores.
  template <class Visit> __device__ void visit_chunks(int stage, int head, int tile, Visit visit) {
    constexpr int rest = (streamed_length % T::chunk + 15) / 16 * 16;
    _Pragma("unroll 1") for (int own = 0; own < 64; own += T::chunk) {
      const Chunk chunk{{at.sequence, head}, 64 * tile + own, shared_address(shared.streamed[stage]) + own * 128, shared.levels[stage] + own / 2};
      if (streamed_length % 64 != 0 && chunk.first >= streamed_length) break;
      if constexpr (rest > 0 && rest < T::chunk) {
        if (chunk.first + T::chunk > streamed_length) {
          visit(Count<rest / 2>{}, chunk);
          break;
        }
      }
      visit(Count<T::chunk / 2>{}, chunk);
    }
  }

  // The query and the key of a thread's score i.
  __device__ int query_of(const Chunk& chunk, int i) const { return T::owns_keys ? chunk.first + lane_column() + column_of(i) : lane_row() + 8 * half_of(i); }
  __device__ int key_of(const Chunk& chunk, int i) const { return T::owns_keys ? lane_row() + 8 * half_of(i) : chunk.first + lane_column() + column_of(i); }

  __device__ bool exists(const Chunk& chunk, int i, i64 row_stride) const {
    return (queries % 64 == 0 || row_stride == 0 || query_of(chunk, i) < queries) && (keys % 64 == 0 || key_of(chunk, i) < keys);
  }

  // Where score i lies from the thread's first.
  __device__ static constexpr i64 distance_of(int i, i64 row_stride) {
    return T::owns_keys ? column_of(i) * row_stride + 8 * half_of(i) : 8 * half_of(i) * row_stride + column_of(i);
  }

  __device__ char* first_score(char* memory, Strides x, const Chunk& chunk, int bytes) const {
    return start_of(memory, x, chunk.query_head, bytes) + (query_of(chunk, 0) * x.row + key_of(chunk, 0)) * bytes;
  }

  // It is loaded while the scores' products run.
  template <int N> struct Bias {
    static constexpr int run = !T::owns_keys && (bias.offset | bias.sequence | bias.head | bias.row | keys) % 2 == 0 ? 2 : 1;
    Pack<bias_type, run> packs[N / run];

    __device__ Bias(const Block& block, char* memory, const Chunk& chunk) {
      const char* const first = block.first_score(memory, bias, chunk, bits<bias_type> / 8);
      if (biased) EACH(i, N / run) packs[i] = load<bias_type, run>(first, distance_of(i * run, bias.row), block.exists(chunk, i * run, bias.row));
    }
    __device__ float operator[](int i) const { return get(packs[i / run], i % run); }
  };

  // Replaces the scores that no query sees. Only chunks at an edge have any.
  template <int N> __device__ void hide(float (&scores)[N], const Chunk& chunk) const {
    const int query = T::owns_keys ? chunk.first : group_row(), key = T::owns_keys ? group_row() : chunk.first;
    const int last_query = query + (T::owns_keys ? 2 * N : 64) - 1, last_key = key + (T::owns_keys ? 64 : 2 * N) - 1;
    constexpr bool is_ragged = !T::owns_keys && keys % 16 != 0;
    if (!(causal && last_key > query) && !(window > 0 && last_query - key >= window) && !(is_ragged && last_key >= keys)) return;
    settle(scores);  // Or the compiler would do this for every chunk, to save the branch.
    EACH(i, N) {
      const int age = query_of(chunk, i) - key_of(chunk, i);
      if ((causal && age < 0) || (window > 0 && age >= window) || (is_ragged && key_of(chunk, i) >= keys)) scores[i] = HIDDEN;
    }
  }

  // Passes the owned rows' sums through their operands' place, so that each thread stores 16 bytes.
  template <int Size, int N> __device__ void store_rows(char* memory, Strides x, const float (&sums)[N], const float (&factors)[2], int place) {
    const auto staged = [&](int row, int run) { return shared.owned[group()] + place + run / 8 * box_bytes + (warp % 4 * 16 + row) * 128 + (run ^ row) % 8 * 16; };
    if (place == 0) T::groups > 1 ? sync_warpgroup(group()) : __syncthreads();
    EACH(i, Size / 4) {
      *(unsigned*)(staged(lane_index() / 4 + i % 2 * 8, i / 2) + 2 * lane_column()) = two_of<element_type>(sums[2 * i] * factors[i % 2], sums[2 * i + 1] * factors[i % 2]);
    }
    __syncwarp();
    constexpr int runs = Size / 8;
    EACH(i, (runs + 1) / 2) {
      const int n = 32 * i + lane_index(), row = group_row() + warp % 4 * 16 + n / runs;
      if (n < 16 * runs && row < length) *(uint4*)(start_of(memory, x, at) + 2 * row * x.row + n % runs * 16) = *(const uint4*)staged(n / runs, n % runs);
    }
  }
};
)cuda";

/// Forward keeps each row's peak and total apart, so scores of any size are right.
///
/// Backward is two kernels, which both compute the scores again and so need no atomics. The first owns queries, and
/// leaves their `Levels` in the workspace. The second owns keys.
inline constexpr std::string_view attention_kernels_source = R"cuda(
constexpr int key_sums = (key_size + 15) / 16 * 8, value_sums = (value_size + 15) / 16 * 8;

struct Operands {
  const TensorMap &q, &k, &v, &result_grad_map;
  char *bias, *result, *log_totals, *result_grad, *q_grad, *k_grad, *v_grad, *score_grad, *workspace;

  __device__ float& log_total(Head at, int query) const { return ((float*)log_totals)[((i64)at.sequence * heads + at.head) * queries + query]; }
};

template <class T> FN void attend(char* memory, const Operands& x) {
  // A bias may be too large to scale to base 2.
  constexpr float unit = biased ? log2_e : 1;
  Block<T> block(memory);
  block.load_owned(x.q, nullptr);
  float mixed[value_sums] = {}, peak[2] = {-0x1.fffffep127f, -0x1.fffffep127f}, total[2] = {};
  block.stream(x.k, x.v, x.bias, nullptr, [] {}, [&](auto count, const auto& chunk) __attribute__((always_inline)) {
    constexpr int N = count.value;
    float scores[N];
    begin_products();
    multiply_rows<key_size>(scores, block.owned(), chunk.rows);
    const typename Block<T>::template Bias<N> bias(block, x.bias, chunk);
    wait_for_products<0>();
    settle(scores);
    EACH(i, N) scores[i] = biased ? fmaf(scores[i], scale, bias[i]) : scores[i] * (scale * log2_e);
    block.hide(scores, chunk);
    float higher[2] = {peak[0], peak[1]}, fade[2];
    EACH(i, N) higher[half_of(i)] = larger(higher[half_of(i)], scores[i]);
    EACH(h, 2) {
      higher[h] = across_row<MAX>(higher[h]);
      fade[h] = quick_exp2((peak[h] - higher[h]) * unit);
      peak[h] = higher[h], total[h] *= fade[h];
    }
    EACH(i, N) total[half_of(i)] += scores[i] = quick_exp2((scores[i] - peak[half_of(i)]) * unit);
    EACH(i, value_sums) mixed[i] *= fade[half_of(i)];
    add_rows(mixed, scores, chunk.rows + values_at);
    wait_for_products<0>();
    settle(mixed);
  });

  float factors[2];
  EACH(h, 2) {
    const float sum = across_row<SUM>(total[h]);
    const int query = block.lane_row() + 8 * h;
    factors[h] = sum == 0 ? 0 : quick_reciprocal(sum);
    if (lane_column() == 0 && query < queries) x.log_total(block.at, query) = sum == 0 ? 0 : peak[h] * (unit / log2_e) + __logf(sum);
  }
  block.template store_rows<value_size>(x.result, result, mixed, factors, 0);
}

// Starts the products for a chunk's scores and its weights' gradients, and ends when it has the weights.
template <class T, int N, class Lowered>
FN void find_weights(float (&weights)[N], float (&slopes)[N], const Block<T>& block, const typename Block<T>::Chunk& chunk, char* bias_memory, Lowered lowered) {
  begin_products();
  multiply_rows<key_size>(weights, block.owned(), chunk.rows);
  multiply_rows<value_size>(slopes, block.owned() + values_at, chunk.rows + values_at);
  const typename Block<T>::template Bias<N> bias(block, bias_memory, chunk);
  wait_for_products<1>();
  settle(weights);
  EACH(i, N) weights[i] = fmaf(weights[i], scale * log2_e, biased ? fmaf(bias[i], log2_e, lowered(i)) : lowered(i));
  block.hide(weights, chunk);
  EACH(i, N) weights[i] = quick_exp2(weights[i]);
  settle(weights);
  wait_for_products<0>();
  settle(slopes);
}

template <class T> FN void find_query_gradient(char* memory, const Operands& x) {
  Block<T> block(memory);
  block.load_owned(x.q, &x.result_grad_map);
  float sums[key_sums] = {}, lowered[2], overlap[2] = {};
  const auto find_levels = [&] {
    EACH(h, 2) {
      const int query = block.lane_row() + 8 * h;
      lowered[h] = query < queries ? x.log_total(block.at, query) * -log2_e : HIDDEN;
      EACH(i, (value_size + 31) / 32) {
        const int column = 32 * i + 4 * lane_column();
        const auto of = [&](char* tensor) { return load<element_type, 8>(start_of(tensor, result, block.at), query * result.row + column, query < queries && column < value_size); };
        const auto own = of(x.result), grad = of(x.result_grad);
        EACH(l, 8) overlap[h] = fmaf(get(own, l), get(grad, l), overlap[h]);
      }
    }
    EACH(h, 2) {
      const int query = block.lane_row() + 8 * h;
      overlap[h] = across_row<SUM>(overlap[h]);
      if (lane_column() != 0 || query >= 64 * query_tiles) continue;
      Levels& levels = ((Levels*)x.workspace)[block.levels_of(block.at) + query / 2];
      levels.lowered[query % 2] = lowered[h], levels.overlap[query % 2] = overlap[h];
    }
  };
  block.stream(x.k, x.v, x.bias, nullptr, find_levels, [&](auto count, const auto& chunk) __attribute__((always_inline)) {
    float weights[count.value], slopes[count.value];
    find_weights(weights, slopes, block, chunk, x.bias, [&](int i) { return lowered[half_of(i)]; });
    EACH(i, count.value) slopes[i] = weights[i] * (slopes[i] - overlap[half_of(i)]);
    add_rows(sums, slopes, chunk.rows);
    wait_for_products<0>();
    settle(sums);
  });
  block.template store_rows<key_size>(x.q_grad, q_grad, sums, {scale, scale}, 0);
}

template <class T> FN void find_key_gradients(char* memory, const Operands& x) {
  Block<T> block(memory);
  block.load_owned(x.k, &x.v);
  float k_sums[key_sums] = {}, v_sums[value_sums] = {};
  block.stream(x.q, x.result_grad_map, x.bias, (const Levels*)x.workspace, [] {}, [&](auto count, const auto& chunk) __attribute__((always_inline)) {
    const auto levels = [&](int i) -> const Levels& { return chunk.levels[(column_of(i) - i % 2 + lane_column()) / 2]; };
    float weights[count.value], slopes[count.value];
    find_weights(weights, slopes, block, chunk, x.bias, [&](int i) { return levels(i).lowered[i % 2]; });
    EACH(i, count.value) slopes[i] = weights[i] * (slopes[i] - levels(i).overlap[i % 2]);
    if constexpr (by_scores) {
      char* const first = block.first_score(x.score_grad, score_grad, chunk, 2);
      EACH(i, count.value) if (block.exists(chunk, i, keys)) store<element_type, 1>(first, block.distance_of(i, keys), slopes + i);
    }
    add_rows(v_sums, weights, chunk.rows + values_at);
    add_rows(k_sums, slopes, chunk.rows);
    wait_for_products<0>();
    settle(v_sums);
    settle(k_sums);
  });
  block.template store_rows<key_size>(x.k_grad, k_grad, k_sums, {scale, scale}, 0);
  block.template store_rows<value_size>(x.v_grad, v_grad, v_sums, {1, 1}, values_at);
}
)cuda";

}  // namespace tsched::detail::cuda

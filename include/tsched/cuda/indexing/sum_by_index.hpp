#pragma once

#include <algorithm>
#include <string_view>

#include "tsched/cuda/codegen/generate.hpp"
#include "tsched/ops/indexing/kernels.hpp"

namespace tsched::detail::cuda {

/// Atomics only find each index's first and last place. The block of the first place then adds the rows up in order, so
/// the bits are the same on every run, and are the host's.
inline constexpr std::string_view sum_by_index_source = R"cuda(
#define KERNEL extern "C" __global__ void __launch_bounds__(256, 4)
FN i64 index_at(const char* indices, int place) { return get(load<INDEX, 1>(indices, place, true), 0); }

KERNEL forget_places(PARAMETERS) {
  wait_for_earlier_kernels();
  const i64 index = blockIdx.x * 256LL + threadIdx.x;
  if (index < TABLE_ROWS) ((int*)FIRST)[index] = ((int*)workspace)[index] = -1;
}

KERNEL find_places(PARAMETERS) {
  wait_for_earlier_kernels();
  const int place = blockIdx.x * 256 + threadIdx.x;
  const i64 index = place < COUNT ? index_at(INDICES, place) : -1;
  if (index < 0 || index >= TABLE_ROWS) return;
  atomicMin((unsigned*)FIRST + index, (unsigned)place);
  atomicMax((int*)workspace + index, place);
}

KERNEL sum_by_index(PARAMETERS) {
  wait_for_earlier_kernels();
  __shared__ int found[256], counts[8];
  const int place = blockIdx.x / TILES, column = (blockIdx.x % TILES * 256 + threadIdx.x) * VECTOR;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const bool live = column < WIDTH;
  const i64 index = index_at(INDICES, place);
  const bool leads = index >= 0 && index < TABLE_ROWS && ((const int*)FIRST)[index] == place;
  const int last = leads ? ((const int*)workspace)[index] : -1;

  const auto own = load<REAL, VECTOR>(ROWS, (i64)place * WIDTH + column, live && leads);
  float total[VECTOR];
  EACH(l, VECTOR) total[l] = get(own, l);
  for (int start = place + 1; start <= last; start += 256) {
    const int other = start + threadIdx.x;
    const bool same = other <= last && index_at(INDICES, other) == index;
    const int count = __syncthreads_count(same);
    if (count == 0) continue;
    const unsigned votes = __ballot_sync(~0u, same);
    if (lane == 0) counts[warp] = __popc(votes);
    __syncthreads();
    int rank = __popc(votes & ((1u << lane) - 1));
    for (int earlier = 0; earlier < warp; ++earlier) rank += counts[earlier];
    if (same) found[rank] = other;
    __syncthreads();
    // A padding token has thousands of rows. Loads with no condition, and with registers to spare, overlap.
    for (int next = 8 + lane % 8; live && next < count; next += 8) prefetch<REAL>(ROWS, (i64)found[next] * WIDTH + column);
    for (int next = 0; next < count; next += 8) {
      Pack<REAL, VECTOR> rows[8];
      EACH(u, 8) rows[u] = load<REAL, VECTOR>(ROWS, (i64)found[min(next + u, count - 1)] * WIDTH + (live ? column : 0), true);
      EACH(u, 8) EACH(l, VECTOR) total[l] += next + u < count ? get(rows[u], l) : 0;
    }
  }
  if (live) store<F32, VECTOR>(SUMS, (i64)place * WIDTH + column, total);
}
)cuda";

[[nodiscard]] inline Generated generate_sum_by_index(const Kernel& kernel) {
  const std::vector<KernelOperand>& operands = kernel.operands;
  const std::int64_t count = operands[0].layout.sizes[0];
  const std::int64_t width = operands[0].layout.sizes[1];
  const std::int64_t table_rows = operands[3].layout.sizes[0];
  const std::int64_t vector = width % 4 == 0 ? 4 : 1;
  const std::int64_t tiles = ceil_div(width, 256 * vector);
  if (std::max(count * tiles, width) > INT32_MAX - 2048) fail(count, " rows of ", width, " are too much for one grid");

  std::string source(prelude);
  const auto define = [&](const char* name, const Printable auto& value) {
    source += cat("#define ", name, " ", value, "\n");
  };
  define("PARAMETERS", pointer_list(kernel.argument_bytes.size(), "arg"));
  for (std::size_t i = 0; const char* name : {"ROWS", "INDICES", "SUMS", "FIRST"})
    define(name, cat("arg", operands[i++].argument));
  define("REAL", memory_type(operands[0].dtype));
  define("INDEX", memory_type(operands[1].dtype));
  define("COUNT", count);
  define("WIDTH", width);
  define("TABLE_ROWS", table_rows);
  define("VECTOR", vector);
  define("TILES", tiles);
  return {"in order",
          cat(source, sum_by_index_source),
          {{"forget_places", ceil_div(table_rows, 256)},
           {"find_places", ceil_div(count, 256)},
           {"sum_by_index", count * tiles}},
          table_rows * bytes_of(DType::i32)};
}

}  // namespace tsched::detail::cuda

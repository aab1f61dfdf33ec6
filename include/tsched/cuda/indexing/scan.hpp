#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>
#include <utility>

#include "tsched/cuda/indexing/specialization.hpp"
#include "tsched/ops/indexing/kernels.hpp"

namespace tsched::detail::cuda {

/// A lane is one tile of one column, and `parts` threads share it. Each sums its own elements, and then the block
/// scans their totals. The keys are sorted, so two places with one key have it everywhere between.
inline constexpr std::string_view scan_source = R"cuda(
static __device__ void scan_tiles(const Sum* x, const i64* keys, Sum* out) {
  constexpr i64 tiles = (length + tile - 1) / tile, lanes = 256 / parts;
  // Neighbouring threads take neighbouring memory: columns, or parts if there is only one column.
  constexpr int next_part = inner == 1 ? 1 : lanes;
  const int part = threadIdx.x / next_part % parts;
  const i64 lane = blockIdx.x * lanes + (inner == 1 ? threadIdx.x / parts : threadIdx.x % lanes);
  const i64 row = lane / inner / tiles, begin = lane / inner % tiles * tile + part * per_thread;
  const i64 count = row < outer ? length - begin : 0;
  const i64 first = (row * length + begin) * inner + lane % inner;
  const auto same_key = [=](i64 a, i64 b) { return !has_keys || keys[least(a, length - 1)] == keys[least(b, length - 1)]; };

  Sum sums[per_thread];
#pragma unroll
  for (int i = 0; i < per_thread; ++i) sums[i] = i < count ? x[first + i * inner] : 0;
#pragma unroll
  for (int i = 1; i < per_thread; ++i) {
    if (same_key(begin + i - 1, begin + i)) sums[i] += sums[i - 1];
  }

  __shared__ Sum totals[256];
  const i64 last = begin + per_thread - 1;
  Sum total = sums[per_thread - 1];
  totals[threadIdx.x] = total;
  __syncthreads();
  for (int distance = 1; distance < parts; distance *= 2) {
    if (part >= distance && same_key(last - distance * per_thread, last)) total += totals[threadIdx.x - distance * next_part];
    __syncthreads();
    totals[threadIdx.x] = total;
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < per_thread; ++i) {
    if (part > 0 && same_key(begin - 1, begin + i)) sums[i] += totals[threadIdx.x - next_part];
    if (i < count) out[first + i * inner] = sums[i];
  }
}
)cuda";

[[nodiscard]] inline Generated generate_scan(const TileScan& op, const Kernel& kernel) {
  const DType type = kernel.operands[0].dtype;
  const auto [outer, length, inner] = AroundAxis(kernel.operands[0].layout.sizes, 1);
  const auto tile = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(std::min(op.tile, length))));
  const std::int64_t per_thread = std::min<std::int64_t>(tile, 16);
  const bool has_keys = kernel.input_count == 2;

  Specialization code(kernel, scan_source);
  code.type("Sum", is_real(type) ? number_type(type) : word_type(8));
  code.constant("outer", outer);
  code.constant("length", length);
  code.constant("inner", inner);
  code.constant("tile", tile);
  code.constant("per_thread", per_thread);
  code.constant("parts", tile / per_thread);
  code.constant("has_keys", has_keys ? 1 : 0);
  code.launch("scan_tiles",
              cat("scan_tiles(", code.pointer("Sum", 0), ", ", has_keys ? code.pointer("i64", 1) : "nullptr", ", ",
                  code.pointer("Sum", kernel.input_count), ")"),
              outer * ceil_div(length, tile) * inner * (tile / per_thread));
  return std::move(code).finish("by tiles");
}

}  // namespace tsched::detail::cuda

#pragma once

// The tensor cores' asynchronous product.

#include "hopper.cuh"

namespace prototype {

// Describes 16 steps of K of an operand in shared memory. The operand is made of boxes of 64 by tile_depth elements
// with the 128-byte swizzle.
template <Major Axis>
__device__ unsigned long long describe(SharedAddress operand, int k) {
  constexpr unsigned long long swizzle_128 = 1, stride_bytes = 1024;
  constexpr unsigned leading_bytes = Axis == Major::k ? 16 : 128 * tile_depth;
  constexpr unsigned bytes_per_k = Axis == Major::k ? 2 : 128;
  const unsigned start = operand % (1 << 18) / 16 + k * bytes_per_k / 16;
  return swizzle_128 << 62 | stride_bytes / 16 << 32 | (start + (leading_bytes / 16 << 16));
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// A warpgroup's 64 rows. Lane l of warp w holds, for each j, rows 16w + l / 4 and 8 below it at columns
// 8j + 2 (l % 4) and the next.
template <int Columns>
struct Fragment {
  float d[Columns / 2];

  __device__ float2 pair(int j, int half) const { return {d[4 * j + 2 * half], d[4 * j + 2 * half + 1]}; }

  // Keeps the compiler from reading the registers before the wait that precedes this.
  __device__ void pin() {
#pragma unroll
    for (float& value : d) asm volatile("" : "+f"(value)::"memory");
  }

  template <Major A, Major B>
  __device__ void multiply(unsigned long long a, unsigned long long b, bool accumulate);
};

// The instruction names each of its registers, and inline assembly has no loops.
#define TS_NAMES_64                                                        \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TS_NAMES_128                                                                   \
  TS_NAMES_64                                                                          \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TS_NAMES_192                                                                   \
  TS_NAMES_128                                                                         \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define TS_NAMES_256                                                                               \
  TS_NAMES_192                                                                                     \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define TS_4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define TS_16(i) TS_4(i), TS_4((i) + 4), TS_4((i) + 8), TS_4((i) + 12)
#define TS_32(i) TS_16(i), TS_16((i) + 16)
#define TS_WGMMA(columns, flag, operands, ...)                                                          \
  if constexpr (Columns == columns)                                                                     \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " flag ", 0; wgmma.mma_async.sync.aligned.m64n" #columns \
               "k16.f32.bf16.bf16 {" TS_NAMES_##columns "}, " operands "; }"                            \
               : __VA_ARGS__                                                                            \
               : "r"(int{accumulate}), "l"(a), "l"(b), "n"(int{A == Major::mn}), "n"(int{B == Major::mn}))

template <int Columns>
template <Major A, Major B>
__device__ void Fragment<Columns>::multiply(unsigned long long a, unsigned long long b, bool accumulate) {
  static_assert(Columns % 64 == 0 && Columns <= 256);
  TS_WGMMA(64, "%32", "%33, %34, p, 1, 1, %35, %36", TS_32(0));
  TS_WGMMA(128, "%64", "%65, %66, p, 1, 1, %67, %68", TS_32(0), TS_32(32));
  TS_WGMMA(192, "%96", "%97, %98, p, 1, 1, %99, %100", TS_32(0), TS_32(32), TS_32(64));
  TS_WGMMA(256, "%128", "%129, %130, p, 1, 1, %131, %132", TS_32(0), TS_32(32), TS_32(64), TS_32(96));
}

}  // namespace prototype

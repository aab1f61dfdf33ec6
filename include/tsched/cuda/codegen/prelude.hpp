#pragma once

#include <string_view>

namespace tsched::detail::cuda {

/// What every generated kernel starts with. It includes no header, so kernels build wherever NVRTC runs.
/// A thread moves V neighbouring elements at once, as a Pack of 32-bit words.
inline constexpr std::string_view prelude = R"cuda(
#define FN static __device__ __forceinline__
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); ++i)
typedef long long i64;
typedef unsigned long long u64;
enum { F32, BF16, FP16, I64, I32, I16, I8, U8, BOOL, F64, BIT };
template <int T> constexpr int bits = T == F64 || T == I64 ? 64 : T == F32 || T == I32 ? 32 : T == BIT ? 1 : T >= I8 ? 8 : 16;

FN unsigned two_bf16(float low, float high) {
  unsigned w;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(w) : "f"(high), "f"(low));
#else
  const unsigned a = __float_as_uint(low), b = __float_as_uint(high);
  w = (low != low ? 0x7fff : (a + 0x7fff + (a >> 16 & 1)) >> 16) | (high != high ? 0x7fff : (b + 0x7fff + (b >> 16 & 1)) >> 16) << 16;
#endif
  return w;
}
FN unsigned one_fp16(float x) { unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }
FN float from_fp16(unsigned short h) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }
FN float to_bf16(float x) { return __uint_as_float(two_bf16(0.f, x)); }
FN float to_fp16(float x) { return from_fp16(one_fp16(x)); }
FN float quick_exp2(float x) { float r; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }
FN float quick_reciprocal(float x) { float r; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }
FN i64 saturate(float x, i64 least, i64 most) { return x != x ? 0 : min(max(__float2ll_rz(x), least), most); }
FN i64 saturate(double x, i64 least, i64 most) { return x != x ? 0 : min(max(__double2ll_rz(x), least), most); }

template <class I> FN I quotient(I a, I b) { return b == 0 ? 0 : b == -1 ? (I)(0 - (u64)a) : a / b; }
template <class I> FN I left_over(I a, I b) { return b == 0 || b == -1 ? 0 : a % b; }

#if __CUDA_ARCH__ >= 800
FN float larger(float a, float b) { float r; asm("max.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
FN float smaller(float a, float b) { float r; asm("min.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
#else
FN float larger(float a, float b) { return a > b || a != a ? a : b; }
FN float smaller(float a, float b) { return a < b || a != a ? a : b; }
#endif
FN double larger(double a, double b) { return a > b || a != a ? a : b; }
FN double smaller(double a, double b) { return a < b || a != a ? a : b; }
template <class I> FN I larger(I a, I b) { return a > b ? a : b; }
template <class I> FN I smaller(I a, I b) { return a < b ? a : b; }

FN u64 mix(u64 key, u64 word) {
  u64 z = key + (word + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
  return z ^ z >> 31;
}
FN float unit_interval(u64 x) { return (unsigned)(x >> 40) * 0x1p-24f; }

template <int T, int V> struct Pack {
  static constexpr int bytes = (bits<T> * V + 7) / 8;
  unsigned w[(bytes + 3) / 4];
};

template <int T, int V, class I> FN Pack<T, V> load(const char* memory, I offset, bool inside) {
  Pack<T, V> p = {};
  if (!inside) return p;
  const char* at = T == BIT ? memory + (offset >> 3) : memory + (i64)offset * (bits<T> / 8);
  if constexpr (p.bytes >= 16) { EACH(i, p.bytes / 16) {
    const uint4 x = ((const uint4*)at)[i];
    p.w[4 * i] = x.x, p.w[4 * i + 1] = x.y, p.w[4 * i + 2] = x.z, p.w[4 * i + 3] = x.w;
  } }
  else if constexpr (p.bytes == 8) { const uint2 x = *(const uint2*)at; p.w[0] = x.x, p.w[1] = x.y; }
  else if constexpr (p.bytes == 4) p.w[0] = *(const unsigned*)at;
  else if constexpr (p.bytes == 2) p.w[0] = *(const unsigned short*)at;
  else p.w[0] = *(const unsigned char*)at;
  if constexpr (T == BIT && V < 8) p.w[0] >>= offset & 7;
  return p;
}

// A hint, which cannot fault.
template <int T, class I> FN void prefetch(const char* memory, I offset) {
  asm volatile("prefetch.global.L2 [%0];" :: "l"(memory + ((i64)offset * bits<T> >> 3)));
}

template <int T, int V> FN auto get(const Pack<T, V>& p, int l) {
  const unsigned w = p.w[l * bits<T> / 32];
  const int shift = l * bits<T> % 32;
  if constexpr (T == F32) return __uint_as_float(w);
  else if constexpr (T == F64) return __hiloint2double((int)p.w[2 * l + 1], (int)w);
  else if constexpr (T == BF16) return __uint_as_float(shift ? w & 0xffff0000 : w << 16);
  else if constexpr (T == FP16) return from_fp16(w >> shift);
  else if constexpr (T == I64) return (i64)((u64)p.w[2 * l + 1] << 32 | w);
  else if constexpr (T == I32) return (int)w;
  else if constexpr (T == I16) return (int)(short)(w >> shift);
  else if constexpr (T == I8) return (int)(signed char)(w >> shift);
  else if constexpr (T == U8) return (int)(w >> shift & 255);
  else return (w & (T == BIT ? 1u : 255u) << shift) != 0;
}

template <int T, int V, class I, class R> FN void store(char* memory, I offset, const R* x) {
  Pack<T, V> p = {};
  EACH(l, V) {
    unsigned& w = p.w[l * bits<T> / 32];
    const int shift = l * bits<T> % 32;
    if constexpr (T == F32) w = __float_as_uint(x[l]);
    else if constexpr (T == F64) w = __double2loint(x[l]), p.w[2 * l + 1] = __double2hiint(x[l]);
    else if constexpr (T == BF16) { if (l % 2 == 0) w = two_bf16(x[l], V > 1 ? x[l + 1] : 0.f); }
    else if constexpr (T == FP16) w |= one_fp16(x[l]) << shift;
    else if constexpr (T == I64) w = (unsigned)x[l], p.w[2 * l + 1] = (u64)x[l] >> 32;
    else w |= ((unsigned)x[l] & ~0u >> (32 - bits<T>)) << shift;
  }
  char* at = T == BIT ? memory + (offset >> 3) : memory + (i64)offset * (bits<T> / 8);
  if constexpr (p.bytes >= 16) { EACH(i, p.bytes / 16) ((uint4*)at)[i] = {p.w[4 * i], p.w[4 * i + 1], p.w[4 * i + 2], p.w[4 * i + 3]}; }
  else if constexpr (p.bytes == 8) *(uint2*)at = {p.w[0], p.w[1]};
  else if constexpr (p.bytes == 4) *(unsigned*)at = p.w[0];
  else if constexpr (p.bytes == 2) *(unsigned short*)at = p.w[0];
  else *at = p.w[0];
}

// A kernel that is launched early calls this before it touches global memory.
FN void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

enum { SUM, MAX, MIN };
template <int Op, class R> FN R fold(R a, R b) { return Op == SUM ? a + b : Op == MAX ? larger(a, b) : smaller(a, b); }

// Totals down columns. Thread t of a block has the V lanes of column t % TX. Leaves one row of `table` for each warp.
template <int Op, int V, int TX, class R> FN void fold_columns(R* a, R (*table)[TX * V]) {
  const int t = threadIdx.x % 32;
  R* mine = table[threadIdx.x / 32] + threadIdx.x % TX * V;
  if constexpr (32 % TX == 0) {
    // Each exchange also halves the lanes that a thread goes on with.
    int n = V;
    _Pragma("unroll") for (int step = 16; step >= TX; step /= 2) {
      const bool upper = t & step;
      if (n == 1) { a[0] = fold<Op>(a[0], __shfl_xor_sync(~0u, a[0], step)); continue; }
      n /= 2;
      EACH(l, V / 2) if (l < n) a[l] = fold<Op>(upper ? a[l + n] : a[l], __shfl_xor_sync(~0u, upper ? a[l] : a[l + n], step));
      mine += upper ? n : 0;
    }
    if (V * TX >= 32 || t % (32 / V) < TX) EACH(l, V) if (l < n) mine[l] = a[l];
  } else {
    _Pragma("unroll") for (int step = TX; step < 32; step *= 2) EACH(l, V) {
      const R other = __shfl_down_sync(~0u, a[l], step);
      if (t + step < 32) a[l] = fold<Op>(a[l], other);
    }
    if (t < TX) EACH(l, V) mine[l] = a[l];
  }
}

// Totals along rows. Each run of TY threads has one row. Leaves one row of `table` for each warp of a run.
template <int Op, int V, int TX, int TY, class R> FN void fold_rows(R* a, R (*table)[TX]) {
  R total = a[0];
  EACH(l, V - 1) total = fold<Op>(total, a[l + 1]);
  _Pragma("unroll") for (int step = (TY < 32 ? TY : 32) / 2; step > 0; step /= 2) total = fold<Op>(total, __shfl_xor_sync(~0u, total, step));
  if (threadIdx.x % TY % 32 == 0) table[threadIdx.x % TY / 32][threadIdx.x / TY] = total;
}

template <int Op, int N, int W, class R> FN R fold_table(R (&table)[N][W]) {
  R total = table[0][threadIdx.x];
  EACH(i, N - 1) total = fold<Op>(total, table[i + 1][threadIdx.x]);
  return total;
}

FN void cluster_arrive() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
FN void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

// The same place in the shared memory of each of a cluster's P blocks.
template <int Op, int P, class R> FN R fold_cluster(R* mine) {
  R parts[P];
  EACH(i, P) {
    R* theirs;
    asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(mine), "r"(i));
    parts[i] = *theirs;
  }
  EACH(i, P - 1) parts[0] = fold<Op>(parts[0], parts[i + 1]);
  return parts[0];
}
)cuda";

}  // namespace tsched::detail::cuda

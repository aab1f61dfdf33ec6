#pragma once

#include <string_view>

namespace tsched::detail::cuda {

/// Kernels with which candidates are fed and checked, and one that stands in for memset nodes. They follow the prelude.
inline constexpr std::string_view probe_source = R"cuda(
#define EACH_INDEX(i, n) for (i64 i = blockIdx.x * 256LL + threadIdx.x; i < (n); i += gridDim.x * 256LL)

FN float element(const char* data, int type, i64 i) {
  switch (type) {
#define CASE(T) case T: return get(load<T, 1>(data, i, true), 0);
    CASE(F64) CASE(F32) CASE(BF16) CASE(FP16) CASE(I64) CASE(I32) CASE(I16) CASE(I8) CASE(U8) CASE(BOOL) CASE(BIT)
  }
  return 0;
}

extern "C" __global__ void set_words(unsigned* data, unsigned value, i64 count) { EACH_INDEX(i, count) data[i] = value; }

// Reals around the center, small integers, and random truth values. Zeros would hide mistakes, and run faster.
extern "C" __global__ void fill(char* data, int type, i64 count, u64 key, float amplitude, float center) {
  EACH_INDEX(i, count) {
    const u64 noise = mix(key, i);
    const float real = center + amplitude * (2 * unit_interval(noise) - 1);
    const i64 whole = noise & (type == BIT ? 255 : type == BOOL ? 1 : 3);
    if (type == F32) store<F32, 1>(data, i, &real);
    else if (type == F64) ((double*)data)[i] = real;
    else if (type == BF16) store<BF16, 1>(data, i, &real);
    else if (type == FP16) store<FP16, 1>(data, i, &real);
    else if (type == I64) store<I64, 1>(data, i, &whole);
    else if (type == I32) store<I32, 1>(data, i, &whole);
    else if (type == I16) store<I16, 1>(data, i, &whole);
    else store<U8, 1>(data, i, &whole);
  }
}

// The squared norm, the count of what is not finite, and six projections onto random signs. Two tensors' projections
// differ by about the norm of their difference, so they can be compared with no copy of either.
extern "C" __global__ void sketch(const char* data, int type, i64 count, float* sums) {
  float own[8] = {};
  EACH_INDEX(i, count) {
    const float x = element(data, type, i);
    const unsigned signs = mix(7, i);
    if (!(fabsf(x) < 1e15f)) { own[1] += 1; continue; }
    own[0] += x * x;
    EACH(k, 6) own[k + 2] += signs >> k & 1 ? x : -x;
  }
  EACH(k, 8) {
    for (int step = 16; step > 0; step /= 2) own[k] += __shfl_xor_sync(~0u, own[k], step);
    if (threadIdx.x % 32 == 0) atomicAdd(sums + k, own[k]);
  }
}
)cuda";

}  // namespace tsched::detail::cuda

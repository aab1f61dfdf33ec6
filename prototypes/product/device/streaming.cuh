#pragma once

// The kernels that run beside a product. Their blocks have streaming_threads threads, with x along a row.

#include "formulas.cuh"
#include "hopper.cuh"

namespace prototype {

// Adds up the values of the threads that share an x, always in the same order. Those with y = 0 get the totals.
template <int Count>
__device__ void sum_down_block(float (&values)[Count]) {
  __shared__ float all[Count][streaming_threads];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int half = blockDim.y / 2; half > 0; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) {
      for (int i = 0; i < Count; ++i) all[i][thread] = values[i];
    }
    __syncthreads();
    if (threadIdx.y < half) {
      for (int i = 0; i < Count; ++i) values[i] += all[i][thread + half * blockDim.x];
    }
  }
}

// Adds `count` arrays of `size` fours of floats, in a fixed order.
template <bool RoundsToBf16>
__global__ void add_partials(const float4* partials, int count, int size, void* result) {
  follow_previous_kernel();
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  float total[4] = {};
#pragma unroll 4
  for (int i = threadIdx.y; i < count; i += blockDim.y) {
    const float4 part = partials[1LL * i * size + min(index, size - 1)];
    total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
  }
  sum_down_block(total);
  if (threadIdx.y > 0 || index >= size) return;
  if constexpr (RoundsToBf16) {
    static_cast<uint2*>(result)[index] = {round_pair({total[0], total[1]}), round_pair({total[2], total[3]})};
  } else {
    static_cast<float4*>(result)[index] = {total[0], total[1], total[2], total[3]};
  }
}

// The unfused route: applies a formula in place to a product that a library has written.
template <class Formula>
__global__ void __launch_bounds__(streaming_threads, 2) stream(const __grid_constant__ Buffers buffers, int m, int n) {
  constexpr int rows_in_flight = Formula::changes_product ? 4 : 8;
  follow_previous_kernel();
  const int column = (blockIdx.x * blockDim.x + threadIdx.x) * 8, rows = column < n ? m : 0;
  const Formula formula(buffers, column < n ? column : 0);
  const int block_rows = blockDim.y * rows_in_flight;
  Sums<Formula> sums = {};

  // The last rows come first, since the product has left them in the cache.
  for (int last = rows - 1 - blockIdx.y * block_rows - threadIdx.y; last >= 0; last -= gridDim.y * block_rows) {
    const auto row = [&](int i) { return last - i * int(blockDim.y); };
    const auto index = [&](int i) { return 1U * row(i) * (n >> 3) + (column >> 3); };
    Bf16x8 products[rows_in_flight];
    typename Formula::Inputs inputs[rows_in_flight];
#pragma unroll
    for (int i = 0; i < rows_in_flight; ++i) {
      if (row(i) < 0) continue;
      products[i] = Bf16x8::load(buffers.result, index(i));
      inputs[i] = formula.load(index(i));
    }
#pragma unroll
    for (int i = 0; i < rows_in_flight; ++i) {
      if (row(i) < 0) continue;
      const Bf16x8 result = formula(products[i], inputs[i], index(i), sums);
      if (Formula::changes_product) result.store(buffers.result, index(i));
    }
  }

#pragma unroll
  for (int sum = 0; sum < Formula::sums; ++sum) {
    __syncthreads();
    sum_down_block(sums[sum]);
    if (threadIdx.y > 0 || column >= n) continue;
    for (int i = 0; i < 8; ++i) buffers.partials[(blockIdx.y * Formula::sums + sum) * n + column + i] = sums[sum][i];
  }
}

// Raises a flag if two arrays differ in any bit.
template <class Word>
__global__ void compare(const Word* a, const Word* b, long long size, int* differ) {
  follow_previous_kernel();
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x) {
    if (a[i] != b[i]) *differ = 1;
  }
}

}  // namespace prototype

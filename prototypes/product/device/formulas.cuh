#pragma once

// The scalar code that a compiler would generate. A formula works on 8 neighbouring columns:
// - its constructor loads their entries of any vectors;
// - `load` fetches its further inputs for one row, well before they are needed;
// - its call returns the result for that row, stores any further results, and adds to the columns' sums.
// The same formula runs in the product's epilogue and in a streaming kernel.

#include "arguments.hpp"
#include "bf16.cuh"

namespace prototype {

template <class Formula>
using Sums = float[Formula::sums > 0 ? Formula::sums : 1][8];

// The product, with each column's sum and sum of squares.
struct Statistics {
  static constexpr int sums = 2;
  static constexpr bool changes_product = false;
  struct Inputs {};

  __device__ Statistics(const Buffers&, int) {}

  __device__ Inputs load(unsigned) const { return {}; }

  __device__ Bf16x8 operator()(Bf16x8 product, Inputs, unsigned, Sums<Statistics>& totals) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      totals[0][i] += product[i];
      totals[1][i] += product[i] * product[i];
    }
    return product;
  }
};

// relu(product * scale + shift + residual), and a mask of where it is positive.
struct Residual {
  static constexpr int sums = 0;
  static constexpr bool changes_product = true;
  using Inputs = Bf16x8;

  const Buffers& buffers;
  float scale[8], shift[8];

  __device__ Residual(const Buffers& all, int column) : buffers(all) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      scale[i] = buffers.vectors[0][column + i];
      shift[i] = buffers.vectors[1][column + i];
    }
  }

  __device__ Inputs load(unsigned index) const { return Bf16x8::load(buffers.matrices[0], index); }

  __device__ Bf16x8 operator()(Bf16x8 product, Inputs residual, unsigned index, Sums<Residual>&) const {
    float result[8];
    unsigned mask = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float sum = fmaf(product[i], scale[i], shift[i]) + residual[i];
      result[i] = sum <= 0 ? 0 : sum;
      if (!(sum <= 0)) mask |= 1 << i;
    }
    buffers.result_mask[index] = mask;
    return Bf16x8::round(result);
  }
};

// g = mask ? product + shortcut : 0, with the sums of g and g * (x - mean) that batch norm's gradient needs.
struct Shortcut {
  static constexpr int sums = 2;
  static constexpr bool changes_product = true;
  struct Inputs {
    unsigned mask;
    Bf16x8 shortcut, x;
  };

  const Buffers& buffers;
  float mean[8];

  __device__ Shortcut(const Buffers& all, int column) : buffers(all) {
#pragma unroll
    for (int i = 0; i < 8; ++i) mean[i] = buffers.vectors[0][column + i];
  }

  __device__ Inputs load(unsigned index) const {
    return {buffers.mask[index], Bf16x8::load(buffers.matrices[0], index), Bf16x8::load(buffers.matrices[1], index)};
  }

  __device__ Bf16x8 operator()(Bf16x8 product, const Inputs& inputs, unsigned, Sums<Shortcut>& totals) const {
    float exact[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) exact[i] = inputs.mask & 1 << i ? product[i] + inputs.shortcut[i] : 0;
    // Later kernels read the rounded values, so those are summed.
    const Bf16x8 gradient = Bf16x8::round(exact);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      totals[0][i] += gradient[i];
      totals[1][i] += gradient[i] * (inputs.x[i] - mean[i]);
    }
    return gradient;
  }
};

}  // namespace prototype

#pragma once

namespace prototype {

__device__ inline unsigned round_pair(float2 pair) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(pair.y), "f"(pair.x));
  return bits;
}

// Eight neighbours in a row.
struct alignas(16) Bf16x8 {
  unsigned pairs[4];

  __device__ float operator[](int i) const {
    return __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000 : pairs[i / 2] << 16);
  }

  __device__ static Bf16x8 round(const float (&x)[8]) {
    return {round_pair({x[0], x[1]}), round_pair({x[2], x[3]}), round_pair({x[4], x[5]}), round_pair({x[6], x[7]})};
  }

  // Indices count eights of elements.
  __device__ static Bf16x8 load(const void* matrix, unsigned index) {
    Bf16x8 x;
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.pairs[0]), "=r"(x.pairs[1]), "=r"(x.pairs[2]), "=r"(x.pairs[3])
                 : "l"(static_cast<const Bf16x8*>(matrix) + index));
    return x;
  }

  __device__ void store(void* matrix, unsigned index) const {
    static_cast<uint4*>(matrix)[index] = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
};

}  // namespace prototype

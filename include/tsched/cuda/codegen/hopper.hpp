#pragma once

// The device code that all our tensor-core kernels start with.

#include <string>
#include <string_view>
#include <vector>

#include "tsched/core/error.hpp"
#include "tsched/core/tensor_type.hpp"

namespace tsched::detail::cuda {

/// Hopper's barriers and copies, one instruction to a function.
inline constexpr std::string_view hopper_source = R"cuda(
struct alignas(128) TensorMap { u64 opaque[16]; };

FN unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
FN int lane_index() { return threadIdx.x % 32; }
// The shuffle tells the compiler that all lanes agree.
FN int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

FN bool elect_lane() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

FN void sync_consumers() { asm volatile("bar.sync 1, 256;" ::: "memory"); }
FN void sync_warpgroup(int group) { asm volatile("bar.sync %0, 128;" :: "r"(group + 1) : "memory"); }
FN void fence_for_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
FN void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" :: "l"(&map)); }

struct Barrier {
  u64 state;

  __device__ unsigned address() const { return shared_address(&state); }
  __device__ void init(int arrivals) { asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(address()), "r"(arrivals) : "memory"); }
  __device__ void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(address()) : "memory"); }
  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(address()), "r"(bytes) : "memory");
  }

  // Waits for the end of a phase, of which only the parity counts: phase -1 has ended at the start. It traps after
  // several seconds, so that a lost copy is an error and not a hang.
  __device__ void wait(int phase) {
    asm volatile(R"({
      .reg .pred p;
      .reg .u64 now, deadline;
      mbarrier.try_wait.parity.shared.b64 p, [%0], %1;
      @p bra done;
      mov.u64 deadline, %%clock64;
      add.u64 deadline, deadline, 10000000000;
    again:
      mbarrier.try_wait.parity.shared.b64 p, [%0], %1;
      @p bra done;
      mov.u64 now, %%clock64;
      setp.lt.u64 p, now, deadline;
      @p bra again;
      trap;
    done:
    })" :: "r"(address()), "r"(phase & 1) : "memory");
  }
};

// Copies a box that is 64 elements wide, and counts its bytes at the barrier. What lies outside the tensor is zero.
FN void load_box(unsigned to, const TensorMap& map, int inner, int tap, int outer, Barrier& full) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
               :: "r"(to), "l"(&map), "r"(inner), "r"(tap), "r"(outer), "r"(full.address()) : "memory");
}

// The same for a patch of an image, whose corner is at (x, y).
FN void load_patch(unsigned to, const TensorMap& map, int channel, int x, int y, int image, Barrier& full) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6];"
               :: "r"(to), "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(full.address()) : "memory");
}

// The same for one tap of a run of windows. The first window's corner is at (x, y).
FN void load_windows(unsigned to, const TensorMap& map, int channel, int x, int y, int image, unsigned short across,
                     unsigned short down, Barrier& full) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
               :: "r"(to), "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(full.address()), "h"(across), "h"(down)
               : "memory");
}

// The same for a run of bytes.
FN void load_bytes(void* to, const void* from, int bytes, Barrier& full) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :: "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(full.address()) : "memory");
}

// Rounds two numbers to a 16-bit type.
template <int T> FN unsigned two_of(float low, float high) {
  unsigned w;
  if constexpr (T == BF16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(w) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(w) : "f"(high), "f"(low));
  return w;
}

// Stores four 8x8 matrices. Lane l gives the address of row l % 8 of matrix l / 8.
FN void store_matrices(unsigned row, unsigned a, unsigned b, unsigned c, unsigned d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(row), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
}

// Describes 16 steps of depth of an operand in shared memory, which is boxes of 64 by 64 with the 128-byte swizzle.
// The swizzle goes by address, so an operand may start at any row of a box.
template <bool AlongDepth, int BoxRows = 64> FN u64 describe(unsigned operand, int bytes, int k) {
  constexpr u64 swizzle_128 = 1, stride_bytes = 1024;
  constexpr unsigned leading_bytes = AlongDepth ? 16 : BoxRows * 128, bytes_per_k = AlongDepth ? 2 : 128;
  const unsigned start = operand % (1 << 18) / 16 + (bytes + k * bytes_per_k) / 16;
  return swizzle_128 << 62 | stride_bytes / 16 << 32 | (start + (leading_bytes / 16 << 16));
}

FN void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FN void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending> FN void wait_for_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(Pending) : "memory"); }

// Keeps the compiler from moving work on these registers past a product's start or its wait.
template <int N> FN void settle(float (&x)[N]) { EACH(i, N) asm volatile("" : "+f"(x[i]) :: "memory"); }
template <int N> FN void settle(unsigned (&x)[N]) { EACH(i, N) asm volatile("" : "+r"(x[i]) :: "memory"); }
)cuda";

/// A `multiply_add` that adds 64 rows by `columns`, over a depth of 16, to `d`. The instruction names each of its
/// registers, and inline assembly has no loops. The other arguments are pieces of its text.
[[nodiscard]] inline std::string product_instruction(int columns, DType dtype, std::string_view parameters,
                                                     std::string_view operands, std::string_view inputs) {
  const int count = columns / 2;
  std::vector<std::string> names;
  std::vector<std::string> sums;
  for (int i = 0; i < count; ++i) {
    names.push_back(cat("%", i));
    sums.push_back(cat("\"+f\"(d[", i, "])"));
  }
  return cat("FN void multiply_add(float (&d)[", count, "], ", parameters, ", int adds = 1) {\n",
             "asm volatile(\"{ .reg .pred p; setp.ne.b32 p, %", count, ", 0; wgmma.mma_async.sync.aligned.m64n",
             columns, dtype == DType::bf16 ? "k16.f32.bf16.bf16 {" : "k16.f32.f16.f16 {", join(names), "}, ", operands,
             "; }\"\n: ", join(sums), "\n: \"r\"(adds), ", inputs, ");\n}\n");
}

/// Of two operands in shared memory.
[[nodiscard]] inline std::string shared_product(int columns, DType dtype, bool left_along_depth,
                                                bool right_along_depth) {
  const int next = columns / 2 + 1;
  const std::string operands =
      cat("%", next, ", %", next + 1, ", p, 1, 1, ", left_along_depth ? 0 : 1, ", ", right_along_depth ? 0 : 1);
  return product_instruction(columns, dtype, "u64 left, u64 right", operands, R"("l"(left), "l"(right))");
}

/// Of a left operand in four registers, and a right one whose rows are contiguous.
[[nodiscard]] inline std::string register_product(int columns, DType dtype) {
  const int next = columns / 2 + 1;
  const std::string operands =
      cat("{%", next, ", %", next + 1, ", %", next + 2, ", %", next + 3, "}, %", next + 4, ", p, 1, 1, 1");
  return product_instruction(columns, dtype, "const unsigned* left, u64 right", operands,
                             R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right))");
}

}  // namespace tsched::detail::cuda

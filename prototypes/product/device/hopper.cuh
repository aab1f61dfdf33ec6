#pragma once

// Hopper's barriers and copies, one instruction to a function.

#include "arguments.hpp"

namespace prototype {

using SharedAddress = unsigned;

__device__ inline SharedAddress shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ inline int lane_index() { return threadIdx.x % 32; }

// The shuffle tells the compiler that all lanes agree.
__device__ inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// True in one lane of a converged warp, and always the same one.
__device__ inline bool elect_lane() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

template <int Count>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// A kernel may start before the previous one ends. It calls this before it touches global memory.
__device__ inline void follow_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
}

__device__ inline void sync_consumers() { asm volatile("bar.sync 1, %0;" ::"n"(consumer_warps * 32) : "memory"); }

__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Shows this thread's writes to shared memory to the copy engine.
__device__ inline void fence_for_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

class Barrier {
 public:
  __device__ SharedAddress address() const { return shared_address(&state_); }

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __device__ void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory"); }

  // Arrives at this barrier's twin in a block of the cluster.
  __device__ void arrive_in(int rank) {
    SharedAddress twin;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(address()), "r"(rank));
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(twin) : "memory");
  }

  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // Waits for the end of a phase, of which only the parity counts: phase -1 has ended at the start. It traps after
  // about two seconds, so that a wrong count is an error and not a hang.
  __device__ void wait(int phase) {
    asm volatile(
        R"({
          .reg .pred p;
          .reg .u64 now, deadline;
          mbarrier.try_wait.parity.shared.b64 p, [%0], %1;
          @p bra done;
          mov.u64 deadline, %%clock64;
          add.u64 deadline, deadline, 4000000000;
        again:
          mbarrier.try_wait.parity.shared.b64 p, [%0], %1;
          @p bra done;
          mov.u64 now, %%clock64;
          setp.lt.u64 p, now, deadline;
          @p bra again;
          trap;
        done:
        })" ::"r"(address()),
        "r"(phase & 1)
        : "memory");
  }

 private:
  unsigned long long state_;
};

__device__ inline void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Copies a box to the same place in each of a cluster's blocks, and counts its bytes at each one's barrier.
template <int Blocks>
__device__ void load_box(SharedAddress to, const TensorMap& map, int inner, int outer, Barrier& barrier) {
  if constexpr (Blocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
        :
        : "r"(to), "l"(&map), "r"(inner), "r"(outer), "r"(barrier.address())
        : "memory");
  } else {
    constexpr unsigned short everyone = (1 << Blocks) - 1;
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3}], [%4], %5;"
        :
        : "r"(to), "l"(&map), "r"(inner), "r"(outer), "r"(barrier.address()), "h"(everyone)
        : "memory");
  }
}

__device__ inline void store_box(const TensorMap& map, int inner, int outer, SharedAddress from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               :
               : "l"(&map), "r"(inner), "r"(outer), "r"(from)
               : "memory");
  asm volatile("cp.async.bulk.commit_group;");
}

// Waits until all but this thread's latest stores have read their boxes.
template <int Pending>
__device__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Stores four 8x8 matrices of bf16. Lane l gives the address of row l % 8 of matrix l / 8.
__device__ inline void store_matrices(SharedAddress row, unsigned a, unsigned b, unsigned c, unsigned d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(row), "r"(a), "r"(b), "r"(c), "r"(d)
               : "memory");
}

}  // namespace prototype

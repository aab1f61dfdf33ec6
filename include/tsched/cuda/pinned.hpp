#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>

#include "tsched/cuda/runtime.hpp"

namespace tsched::detail::cuda {

using Pinned = Owned<std::byte*, cudaFreeHost>;

[[nodiscard]] inline Pinned pinned_memory(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), "allocate pinned memory");
  return Pinned(static_cast<std::byte*>(memory));
}

/// A collective whose other ranks are gone never ends, so with ranks a wait polls, and lets them end it.
inline void await(const Event& event, Communicator* ranks) {
  const auto start = std::chrono::steady_clock::now();
  while (ranks != nullptr && cudaEventQuery(event.get()) == cudaErrorNotReady) {
    ranks->check(std::chrono::steady_clock::now() - start);
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  check(cudaEventSynchronize(event.get()), "finish earlier work");
}

/// Uploads through a ring of pinned slots, so the host waits only when it is a whole ring ahead of the stream.
class UploadRing {
 public:
  UploadRing() : memory_(pinned_memory(slots * slot_bytes)) {
    for (Event& event : slot_free_) event = make_event(cudaEventDisableTiming);
  }

  void upload(std::byte* to, std::span<const std::byte> data, cudaStream_t stream, Communicator* ranks) {
    for (std::size_t done = 0; done < data.size(); done += slot_bytes) {
      const std::size_t count = std::min(slot_bytes, data.size() - done);
      const std::size_t slot = next_++ % slots;
      std::byte* staged = memory_.get() + slot * slot_bytes;
      await(slot_free_[slot], ranks);
      std::memcpy(staged, &data[done], count);
      check(cudaMemcpyAsync(to + done, staged, count, cudaMemcpyDefault, stream), "copy to the device");
      check(cudaEventRecord(slot_free_[slot].get(), stream), "record an event");
    }
  }

 private:
  static constexpr std::size_t slots = 16;
  static constexpr std::size_t slot_bytes = 2_MiB;

  Pinned memory_;
  std::array<Event, slots> slot_free_;
  std::size_t next_ = 0;
};

/// Pinning is slow and unpinning waits for the device, so blocks are used again. All are written in one queue's order.
class PinnedPool : public std::enable_shared_from_this<PinnedPool> {
 public:
  [[nodiscard]] Memory take(std::size_t least_bytes) {
    // With few sizes of block, ever new shapes do not make the pool grow.
    const std::size_t bytes = std::bit_ceil(least_bytes);
    const std::scoped_lock lock(mutex_);
    auto spare = spare_.extract(bytes);
    Pinned block = spare ? std::move(spare.mapped()) : pinned_memory(bytes);
    const Pinned::deleter_type deleter = block.get_deleter();
    return {block.release(), [pool = shared_from_this(), bytes, deleter](std::byte* returned) {
              const std::scoped_lock returning(pool->mutex_);
              pool->spare_.emplace(bytes, Pinned(returned, deleter));
            }};
  }

 private:
  std::mutex mutex_;
  std::multimap<std::size_t, Pinned> spare_;
};

}  // namespace tsched::detail::cuda

#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "tsched/cuda/runtime.hpp"

namespace tsched::detail::cuda {

/// The current device, and the stream on which a state's copies and programs run.
class CudaQueue final : public Queue {
 public:
  CudaQueue() {
    check(cudaGetDevice(&device_), "find the current device");
    check(cudaGetDeviceProperties(&properties_, device_), "describe the device");
    stream_ = make_stream();
    void* pinned = nullptr;
    check(cudaMallocHost(&pinned, slots * slot_bytes), "allocate pinned memory");
    staging_.reset(static_cast<std::byte*>(pinned));
    for (Event& event : slot_free_) event = make_event(cudaEventDisableTiming);
  }
  ~CudaQueue() override { cudaStreamSynchronize(stream()); }

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const cudaDeviceProp& properties() const { return properties_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }
  [[nodiscard]] std::string name() const override { return properties_.name; }

  /// Less what kernels and the graph itself will take.
  [[nodiscard]] std::int64_t available_bytes() const override {
    const OnDevice current(device_);
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "measure free memory");
    return std::max<std::int64_t>(static_cast<std::int64_t>(free) - 256_MiB, 0);
  }

  [[nodiscard]] Memory allocate(std::int64_t bytes) override {
    const OnDevice current(device_);
    return device_memory(bytes);
  }

  /// Goes through a ring of pinned slots, so the host waits only when it is a whole ring ahead of the device.
  void upload(std::byte* to, std::span<const std::byte> data) override {
    const OnDevice current(device_);
    for (std::size_t done = 0; done < data.size(); done += slot_bytes) {
      const std::size_t count = std::min(slot_bytes, data.size() - done);
      const std::size_t slot = next_slot_++ % slots;
      std::byte* staged = staging_.get() + slot * slot_bytes;
      check(cudaEventSynchronize(slot_free_[slot].get()), "finish earlier work");
      std::memcpy(staged, &data[done], count);
      check(cudaMemcpyAsync(to + done, staged, count, cudaMemcpyHostToDevice, stream()), "copy to the device");
      check(cudaEventRecord(slot_free_[slot].get(), stream()), "record an event");
    }
  }

  void download(std::span<std::byte> to, const std::byte* from) override {
    const OnDevice current(device_);
    check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, stream()), "copy from the device");
    wait();
  }

  void wait() override { check(cudaStreamSynchronize(stream()), "finish earlier work"); }

 private:
  static constexpr std::size_t slots = 16;
  static constexpr std::size_t slot_bytes = 2_MiB;

  int device_ = 0;
  cudaDeviceProp properties_{};
  Stream stream_;
  Owned<std::byte*, cudaFreeHost> staging_;
  std::array<Event, slots> slot_free_;
  std::size_t next_slot_ = 0;
};

}  // namespace tsched::detail::cuda

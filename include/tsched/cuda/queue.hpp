#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <utility>

#include "tsched/cuda/codegen/nvrtc.hpp"
#include "tsched/cuda/graph_owned.hpp"
#include "tsched/cuda/pinned.hpp"
#include "tsched/cuda/stopwatch.hpp"
#include "tsched/cuda/vendor/errata.hpp"

namespace tsched::detail::cuda {

/// Empty if the current device can run programs.
[[nodiscard]] inline std::string why_no_device() {
  int count = 0;
  int major = 0;
  int minor = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count == 0) return "no GPU was found";
  if (status == cudaSuccess)
    status = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, current_device());
  if (status == cudaSuccess)
    status = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, current_device());
  if (status == cudaSuccess) return why_unusable(10 * major + minor, nvrtc_architectures());
  cudaGetLastError();
  return cudaGetErrorString(status);
}

/// The current device, and the order in which a state's copies and programs run. That order moves to a caller's stream
/// for one call, and back, through one event.
class CudaQueue final : public Queue {
 public:
  CudaQueue() {
    check(cudaGetDevice(&device_), "find the current device");
    check(cudaGetDeviceProperties(&properties_, device_), "describe the device");
  }

  ~CudaQueue() override {
    const OnDevice current(device_, std::nothrow);
    cudaEventSynchronize(handover_.get());
    cudaStreamSynchronize(own_.get());
  }

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const cudaDeviceProp& properties() const { return properties_; }
  [[nodiscard]] std::string name() const override { return properties_.name; }

  /// Where the next work goes.
  [[nodiscard]] cudaStream_t stream() {
    if (guest_) return *guest_;
    if (!last_was_own_) {
      const OnDevice current(device_);
      wait_on(own_.get(), handover_);
      last_was_own_ = true;
    }
    return own_.get();
  }

  /// The free memory, less a reserve for kernels' code and the CUDA graph.
  [[nodiscard]] std::int64_t available_bytes() const override {
    const OnDevice current(device_);
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "measure free memory");
    return std::max<std::int64_t>(static_cast<std::int64_t>(free) - 256_MiB, 0);
  }

  [[nodiscard]] Memory allocate(std::int64_t bytes) override {
    const OnDevice current(device_);
    return allocator ? allocate_aligned(allocator, bytes) : device_memory(bytes);
  }

  void upload(std::byte* to, std::span<const std::byte> data) override {
    const OnDevice current(device_);
    if (!ring_) ring_.emplace();
    ring_->upload(to, data, stream(), ranks_.get());
  }

  /// Whether an upload of this size goes through a staging buffer. For a small one, the extra copy costs what overlap
  /// saves.
  [[nodiscard]] bool stages(std::int64_t bytes) const override { return bytes >= 64_KiB; }

  void upload_together(std::span<const Upload> uploads) override {
    const OnDevice current(device_);
    const auto is_staged = [](const Upload& each) { return each.staging != nullptr; };
    if (std::ranges::any_of(uploads, is_staged)) {
      if (!side_) side_ = std::make_unique<SideLane>();
      wait_on(side_->stream.get(), side_->emptied);
      for (const Upload& each : uploads) {
        if (is_staged(each)) side_->ring.upload(each.staging, each.data, side_->stream.get(), ranks_.get());
      }
      record(side_->filled, side_->stream.get());
      wait_on(stream(), side_->filled);
      for (const Upload& each : uploads) {
        if (is_staged(each)) copy(each.to, each.staging, each.data.size());
      }
      record(side_->emptied, stream());
    }
    for (const Upload& each : uploads) {
      if (!is_staged(each)) upload(each.to, each.data);
    }
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    const OnDevice current(device_);
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "copy memory");
  }

  void download(std::span<std::byte> to, const std::byte* from) override {
    if (ranks_) wait();  // A copy to pageable memory would wait out of reach.
    copy(to.data(), from, to.size());
    wait();
  }

  [[nodiscard]] Memory keep(const std::byte* from, std::size_t bytes) override {
    const OnDevice current(device_);
    Memory kept = pool_->take(bytes);
    copy(kept.get(), from, bytes);
    return kept;
  }

  void wait() override {
    const OnDevice current(device_);
    if (!ranks_) return check(cudaStreamSynchronize(stream()), "finish earlier work");
    record(drained_, stream());
    await(drained_, ranks_.get());
  }

  [[nodiscard]] std::unique_ptr<Stopwatch> make_stopwatch() override {
    const OnDevice current(device_);
    return std::make_unique<CudaStopwatch>(*this, device_);
  }

  [[nodiscard]] Memory allocate_on_host(std::int64_t bytes) override {
    const OnDevice current(device_);
    return pinned_memory(bytes);
  }

  void watch(Ranks ranks) override { ranks_ = std::move(ranks); }
  [[nodiscard]] std::optional<CudaStream> cuda_stream() override { return stream(); }

  /// Called after each run. With ranks, it keeps the host at most two runs ahead of the device: a launch into a full
  /// queue blocks, and could not be interrupted if a rank were lost.
  void pace() {
    if (!ranks_) return;
    std::swap(runs_[0], runs_[1]);
    await(runs_[0], ranks_.get());
    record(runs_[0], stream());
  }

  [[nodiscard]] bool holds(const std::byte* pointer) const override {
    const OnDevice current(device_);
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, pointer), "describe a pointer");
    return is_on_device(attributes, device_);
  }

  [[nodiscard]] static bool is_on_device(const cudaPointerAttributes& pointer, int device) {
    if (pointer.type == cudaMemoryTypeDevice && pointer.device != device) {
      fail("it points to GPU ", pointer.device, ", and the program runs on GPU ", device);
    }
    return pointer.type == cudaMemoryTypeDevice || pointer.type == cudaMemoryTypeManaged;
  }

  /// A default stream is that of this queue's device, whichever is current for the caller.
  void enter(CudaStream caller) override {
    const OnDevice current(device_);
    const bool captures = is_capturing(caller);
    if (captures) {
      // A capture cannot wait for work outside it, so that work ends now.
      const RelaxedCapture relaxed;
      wait();
    } else {
      int owner = device_;
      check(cudaStreamGetDevice(caller, &owner), "use the caller's stream");
      if (owner != device_) fail("the stream belongs to GPU ", owner, ", and the program runs on GPU ", device_);
      if (last_was_own_) record(handover_, own_.get());
      wait_on(caller, handover_);
      last_was_own_ = false;
    }
    recording_ = captures;
    guest_ = caller;
  }

  void beside_capture(const std::function<void()>& action) override {
    const OnDevice current(device_);
    const RelaxedCapture relaxed;
    action();
  }

  void leave() noexcept override {
    const OnDevice current(device_, std::nothrow);
    if (!std::exchange(recording_, false) && cudaEventRecord(handover_.get(), *guest_) != cudaSuccess) {
      // With no event for later work to follow, this work ends now. A fault in it stays for the next wait to report.
      cudaStreamSynchronize(*guest_);
      cudaGetLastError();
    }
    guest_.reset();
  }

  [[nodiscard]] bool is_recording() const override { return recording_; }
  void share_with_capture(const std::shared_ptr<const void>& object) override { GraphOwned::add(stream(), object); }
  void collect() override { GraphOwned::release(); }

  void trim() override {
    wait();
    ring_.reset();
    side_.reset();
  }

 private:
  /// Where uploads run beside the previous step.
  struct SideLane {
    Stream stream = make_stream();
    UploadRing ring;
    Event filled = make_event(cudaEventDisableTiming);
    Event emptied = make_event(cudaEventDisableTiming);
  };

  int device_ = 0;
  cudaDeviceProp properties_{};
  Stream own_ = make_stream();
  Event handover_ = make_event(cudaEventDisableTiming);
  Ranks ranks_;
  Event drained_ = make_event(cudaEventDisableTiming);
  std::array<Event, 2> runs_{make_event(cudaEventDisableTiming), make_event(cudaEventDisableTiming)};
  std::optional<cudaStream_t> guest_;
  bool last_was_own_ = true;
  bool recording_ = false;
  std::optional<UploadRing> ring_;
  std::unique_ptr<SideLane> side_;
  std::shared_ptr<PinnedPool> pool_ = std::make_shared<PinnedPool>();
};

}  // namespace tsched::detail::cuda

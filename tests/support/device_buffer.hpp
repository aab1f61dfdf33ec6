#pragma once

#include <cstring>
#include <memory>

#include "support/testing.hpp"

namespace testing {

/// Floats of the caller's, on the device that the test runs on.
class DeviceBuffer {
 public:
  /// `shift` misaligns it by that many elements.
  DeviceBuffer(Device device, const Floats& values, std::size_t shift = 0)
      : queue_(ts::detail::open_queue(device)),
        memory_(queue_->allocate(4 * (values.size() + shift))),
        data_(reinterpret_cast<float*>(memory_.get()) + shift),
        size_(values.size()) {
    set(values);
  }

  [[nodiscard]] float* data() const { return data_; }
  [[nodiscard]] auto borrowed() const { return ts::borrowed(data_, size_); }
  [[nodiscard]] auto copied() const { return ts::copied(data_, size_); }

  void set(const Floats& values) const {
    queue_->upload(reinterpret_cast<std::byte*>(data_), std::as_bytes(std::span(values)));
    queue_->wait();
  }

  /// The program that writes it must have been waited for.
  [[nodiscard]] Floats get() const {
    Floats values(size_);
    queue_->download(std::as_writable_bytes(std::span(values)), reinterpret_cast<std::byte*>(data_));
    return values;
  }

 private:
  std::shared_ptr<ts::detail::Queue> queue_;
  ts::detail::Memory memory_;
  float* data_;
  std::size_t size_;
};

/// A launch that these tests can make without nvcc.
inline void copy_on([[maybe_unused]] ts::CudaStream stream, [[maybe_unused]] void* to,
                    [[maybe_unused]] const void* from, [[maybe_unused]] std::size_t bytes) {
#if TSCHED_HAS_CUDA
  cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
#endif
}

/// It launches nothing, and changes its input in place, which must therefore lie in memory.
struct Touch {
  static constexpr std::string_view name = "touch";
  ts::Traits traits{.updates = {0}};

  static void launch(const ts::HostLaunch& /*at*/) {}
  static void launch(const ts::CudaLaunch& /*at*/) {}
};

/// The same values, written to memory and read from there, whatever fusion would prefer.
inline Value stored(Value x) { return ts::detail::emit(Touch{}, {x}, x.type()); }

/// Rotates a vector by one place, through its workspace.
struct Rotate {
  std::string name = "rotate";
  ts::Traits traits{};
  bool back = false;

  static std::int64_t workspace(const ts::Signature& types) { return types.inputs[0].bytes(); }
  [[nodiscard]] ts::Values gradient(const ts::Backward& b) const {
    return {ts::apply(Rotate{.back = !back}, b.grad())};
  }

  void launch(const ts::HostLaunch& at) const {
    run(at, [](void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); });
  }
  void launch(const ts::CudaLaunch& at) const {
    run(at, [&](void* to, const void* from, std::size_t bytes) { copy_on(at, to, from, bytes); });
  }

  template <class Copy>
  void run(const ts::Launch& at, Copy copy) const {
    const std::span<float> y = traits.updates.contains(0) ? at.updated<float>() : at.result<float>();
    auto* x = static_cast<float*>(at.workspace());
    const std::size_t first = back ? y.size() - 1 : 1;
    copy(x, traits.updates.contains(0) ? y.data() : at.input<float>().data(), y.size_bytes());
    copy(y.data(), x + first, 4 * (y.size() - first));
    copy(y.data() + y.size() - first, x, 4 * first);
  }
};

}  // namespace testing

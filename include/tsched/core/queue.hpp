#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "tsched/core/communicator.hpp"
#include "tsched/core/error.hpp"

namespace tsched {

/// Gives device memory that no earlier work still uses, at any alignment. It is given back when its last owner goes.
using Allocator = std::function<std::shared_ptr<std::byte>(std::int64_t bytes)>;

namespace detail {

/// Every buffer starts on a multiple of this, as cuBLASLt's workspace must.
inline constexpr std::int64_t buffer_alignment = 256;

/// True while this thread runs a user's host op. The program's caller is then waiting, and holds the state's lock.
inline thread_local bool is_in_host_op = false;

using Memory = std::shared_ptr<std::byte>;

[[nodiscard]] inline Memory allocate_aligned(const Allocator& allocator, std::int64_t bytes) {
  Memory block = allocator(bytes + buffer_alignment);
  if (!block) fail("the allocator has no room for ", bytes, " bytes");
  std::byte* const start = block.get() + (-reinterpret_cast<std::uintptr_t>(block.get()) % buffer_alignment);
  return {std::move(block), start};
}

struct Upload {
  std::byte* to = nullptr;
  std::span<const std::byte> data;
  /// Device memory of the same size, which lets the copy overlap earlier runs. Or null.
  std::byte* staging = nullptr;
};

/// Times the work that reaches a queue between `start` and `stop`. It never waits.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;
  virtual void start() = 0;
  virtual void stop() = 0;
  /// Nothing until that work has ended.
  [[nodiscard]] virtual std::optional<double> microseconds() const = 0;
};

/// A device's memory, and the one order in which copies and runs reach it.
class Queue {
 public:
  virtual ~Queue() = default;
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual std::int64_t available_bytes() const = 0;
  /// Aligned to `buffer_alignment`.
  [[nodiscard]] virtual Memory allocate(std::int64_t bytes) = 0;
  /// The caller may change the data as soon as it returns.
  virtual void upload(std::byte* to, std::span<const std::byte> data) = 0;
  virtual void download(std::span<std::byte> to, const std::byte* from) = 0;
  virtual void wait() = 0;
  /// It must not outlive the queue.
  [[nodiscard]] virtual std::unique_ptr<Stopwatch> make_stopwatch() = 0;

  /// Host memory that the device copies to and from while it computes.
  [[nodiscard]] virtual Memory allocate_on_host(std::int64_t bytes) = 0;
  /// Makes `wait` check on these ranks, and throw if they are lost.
  virtual void watch(Ranks ranks) = 0;
  /// Where the next work goes, on a GPU.
  [[nodiscard]] virtual std::optional<CudaStream> cuda_stream() = 0;

  /// Whether an input of this many bytes is worth a staging buffer.
  [[nodiscard]] virtual bool stages(std::int64_t bytes) const = 0;
  virtual void upload_together(std::span<const Upload> uploads) = 0;
  /// Between any two places that the device can reach, with no wait.
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  /// Starts a copy to host memory, which is complete after the next `wait`.
  [[nodiscard]] virtual Memory keep(const std::byte* from, std::size_t bytes) = 0;
  /// Whether the pointer is to this device's memory, and not to the host's. Another device's is an error.
  [[nodiscard]] virtual bool holds(const std::byte* pointer) const = 0;

  /// Until `leave`, work goes to the caller's stream, after all earlier work.
  virtual void enter(CudaStream stream) = 0;
  virtual void leave() noexcept = 0;
  /// The caller is capturing the stream that was entered.
  [[nodiscard]] virtual bool is_recording() const = 0;
  /// Lets the action copy and wait on the queue's own stream, though this thread may be capturing another.
  virtual void beside_capture(const std::function<void()>& action) { action(); }
  /// While recording: the caller's graph shares in owning the object.
  virtual void share_with_capture(const std::shared_ptr<const void>& /*object*/) {}
  /// Frees what was shared with the caller's CUDA graphs, once those are destroyed.
  virtual void collect() {}
  /// Waits, and frees what uploads go through. The next one makes it again.
  virtual void trim() {}

  /// The user's, which `allocate` prefers.
  Allocator allocator{};
};

}  // namespace detail
}  // namespace tsched

#pragma once

#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/cuda/context.hpp"

namespace tsched::detail::cuda {

/// The device is out of memory. Autotuning must not take that for a fault of the kernel that it was trying.
struct OutOfMemory : Error {
  using Error::Error;
};

[[noreturn]] inline void fail_call(const std::string& message, bool is_out_of_memory) {
  if (is_out_of_memory) throw OutOfMemory(message);
  fail(message);
}

[[nodiscard]] inline bool is_out_of_memory(const Error& error) {
  return dynamic_cast<const OutOfMemory*>(&error) != nullptr;
}

inline void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise the next library to ask would take the error for its own.
  fail_call(cat("CUDA cannot ", action, ": ", cudaGetErrorString(status)), status == cudaErrorMemoryAllocation);
}

/// Destroys a handle on the device that it was made on, whichever thread lets go of it.
template <auto Destroy>
struct Destroyer {
  int device = current_device();

  template <class T>
    requires std::invocable<decltype(Destroy), T*>
  void operator()(T* handle) const {
    const OnDevice current(device, std::nothrow);
    Destroy(handle);
  }
};

/// Owns a library's handle.
template <class Handle, auto Destroy>
  requires std::is_pointer_v<Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using CudaGraph = Owned<cudaGraph_t, cudaGraphDestroy>;
using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

[[nodiscard]] inline Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

[[nodiscard]] inline Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return Event(event);
}

inline void record(const Event& event, cudaStream_t stream) {
  check(cudaEventRecord(event.get(), stream), "record an event");
}

inline void wait_on(cudaStream_t stream, const Event& event) {
  check(cudaStreamWaitEvent(stream, event.get(), 0), "wait for an event");
}

[[nodiscard]] inline Memory device_memory(std::int64_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), cat("allocate ", bytes, " bytes"));
  return {static_cast<std::byte*>(memory), Destroyer<cudaFree>{}};
}

/// While it lives, this thread may allocate and wait, whatever is being captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

[[nodiscard]] inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  check(cudaStreamIsCapturing(stream, &status), "use a stream");
  return status != cudaStreamCaptureStatusNone;
}

/// A stream that is being captured, by us or by the caller.
class Recording {
 public:
  using Nodes = std::vector<cudaGraphNode_t>;

  explicit Recording(cudaStream_t stream) : stream_(stream) {}

  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  /// The nodes that the next launch would follow.
  [[nodiscard]] Nodes tail() const {
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t* nodes = nullptr;
    const cudaGraphEdgeData* edges = nullptr;
    std::size_t count = 0;
    const cudaError_t result = cudaStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &nodes, &edges, &count);
    if (result != cudaSuccess || status != cudaStreamCaptureStatusActive) {
      cudaGetLastError();
      fail("it did something that cannot be captured, such as waiting for the device or allocating");
    }
    return {nodes, nodes + count};
  }

  void follow(Nodes nodes) const {
    check(cudaStreamUpdateCaptureDependencies(stream_, nodes.data(), nullptr, nodes.size(),
                                              cudaStreamSetCaptureDependencies),
          "set a node's predecessors");
  }

 private:
  cudaStream_t stream_;
};

/// Records what is launched on a stream. The capture always ends, so a failure leaves the stream usable.
class Capture : public Recording {
 public:
  explicit Capture(cudaStream_t stream, cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal)
      : Recording(stream) {
    check(cudaStreamBeginCapture(stream, mode), "begin a capture");
  }

  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  ~Capture() {
    cudaGraph_t abandoned = nullptr;
    if (!ended_ && cudaStreamEndCapture(stream(), &abandoned) != cudaSuccess) cudaGetLastError();
    if (abandoned != nullptr) cudaGraphDestroy(abandoned);
  }

  [[nodiscard]] CudaGraph end() {
    cudaGraph_t captured = nullptr;
    ended_ = true;
    const cudaError_t status = cudaStreamEndCapture(stream(), &captured);
    CudaGraph graph(captured);
    check(status, "end a capture");
    return graph;
  }

 private:
  bool ended_ = false;
};

}  // namespace tsched::detail::cuda

#pragma once

// Errors, memory and timing on the device.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <source_location>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace prototype {

// Every CUDA library's status is 0 for success.
template <class Status>
  requires std::is_enum_v<Status>
void check(Status status, std::source_location where = std::source_location::current()) {
  if (status == Status{}) return;
  std::string cause = "status " + std::to_string(status);
  if constexpr (std::is_same_v<Status, cudaError_t>) cause = cudaGetErrorString(status);
  throw std::runtime_error(std::string(where.file_name()) + ":" + std::to_string(where.line()) + ": " + cause);
}

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

// Owns the handle that `create` returns through its first argument.
template <class Handle>
Owned<Handle> make_owned(auto create, auto destroy, auto... arguments) {
  Handle handle{};
  check(create(&handle, arguments...));
  return {handle, destroy};
}

// All work goes to this stream. Unlike the legacy stream, it can be captured.
inline cudaStream_t stream() { return cudaStreamPerThread; }

inline cudaDeviceProp device_properties() {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0));
  return properties;
}

class DeviceMemory {
 public:
  explicit DeviceMemory(std::size_t bytes) : size_(bytes) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes));
    memory_.reset(memory, cudaFree);
  }

  std::byte* data() const { return static_cast<std::byte*>(memory_.get()); }
  std::size_t size() const { return size_; }

 private:
  std::shared_ptr<void> memory_;
  std::size_t size_;
};

inline void copy_bytes(void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()));
  check(cudaStreamSynchronize(stream()));
}

template <class T>
std::vector<T> download(const void* from, std::size_t count) {
  std::vector<T> values(count);
  if (count > 0) copy_bytes(values.data(), from, count * sizeof(T));
  return values;
}

template <class T>
void upload(void* to, const std::vector<T>& values) {
  if (!values.empty()) copy_bytes(to, values.data(), values.size() * sizeof(T));
}

// The median time of some work in microseconds, replayed as a graph.
inline double time_replays(const std::function<void()>& enqueue) {
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed));
  enqueue();
  const auto graph =
      make_owned<cudaGraph_t>([](cudaGraph_t* out) { return cudaStreamEndCapture(stream(), out); }, cudaGraphDestroy);
  const auto replay = make_owned<cudaGraphExec_t>(cudaGraphInstantiate, cudaGraphExecDestroy, graph.get(), 0);

  // The first replay only warms up.
  std::array<Owned<cudaEvent_t>, 4> ends;
  for (auto& end : ends) end = make_owned<cudaEvent_t>(cudaEventCreateWithFlags, cudaEventDestroy, cudaEventDefault);
  for (const auto& end : ends) {
    check(cudaGraphLaunch(replay.get(), stream()));
    check(cudaEventRecord(end.get(), stream()));
  }
  check(cudaStreamSynchronize(stream()));
  std::array<float, 3> ms{};
  for (std::size_t i = 0; i < ms.size(); ++i) check(cudaEventElapsedTime(&ms[i], ends[i].get(), ends[i + 1].get()));
  std::ranges::sort(ms);
  return 1000.0 * ms[1];
}

}  // namespace prototype

#pragma once

#include <cstdint>
#include <memory>

#include "tsched/cuda/detect.hpp"
#include "tsched/host/backend.hpp"

#if TSCHED_HAS_CUDA
#include "tsched/cuda/queue.hpp"
#endif

namespace tsched {

/// `automatic` is the current CUDA device if there is one, and otherwise the host.
enum class Device : std::uint8_t { automatic, host, cuda };

/// Whether the CUDA backend is built in, and has a driver and a GPU to run on.
[[nodiscard]] inline bool has_gpu() {
#if TSCHED_HAS_CUDA
  return detail::cuda::why_no_device().empty();
#else
  return false;
#endif
}

namespace detail {

[[nodiscard]] inline Device resolve(Device device) {
  return device != Device::automatic ? device : has_gpu() ? Device::cuda : Device::host;
}

[[nodiscard]] inline std::shared_ptr<Queue> open_queue(Device device) {
  if (device == Device::host) return std::make_shared<host::HostQueue>();
#if TSCHED_HAS_CUDA
  if (!has_gpu()) fail("there is no CUDA device to run on: ", cuda::why_no_device());
  return std::make_shared<cuda::CudaQueue>();
#else
  fail("there is no CUDA device to run on: this program was built without CUDA and cuDNN");
#endif
}

}  // namespace detail
}  // namespace tsched

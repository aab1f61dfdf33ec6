#pragma once

#include <memory>

#include "tsched/host/backend.hpp"
#include "tsched/state/device.hpp"

#if TSCHED_HAS_CUDA
#include "tsched/cuda/queue.hpp"
#endif

namespace tsched {

// NOLINTNEXTLINE(misc-definitions-in-headers): see linkage.hpp
TSCHED_API bool has_gpu() {
#if TSCHED_HAS_CUDA
  return detail::cuda::why_no_device().empty();
#else
  return false;
#endif
}

// NOLINTNEXTLINE(misc-definitions-in-headers): see linkage.hpp
TSCHED_API std::shared_ptr<detail::Queue> detail::open_queue(Device device) {
  if (device == Device::host) return std::make_shared<host::HostQueue>();
#if TSCHED_HAS_CUDA
  if (!has_gpu()) fail("there is no CUDA device to run on: ", cuda::why_no_device());
  return std::make_shared<cuda::CudaQueue>();
#else
  fail("there is no CUDA device to run on: this program was built without CUDA 13 and cuDNN 9");
#endif
}

}  // namespace tsched

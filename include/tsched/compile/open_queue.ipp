#pragma once

// What state/device.hpp declares. It is defined here, in the first layer that sees both backends.

#include <memory>

#include "tsched/host/factory.hpp"
#include "tsched/state/device.hpp"

#if TSCHED_HAS_CUDA
#include "tsched/cuda/factory.hpp"
#endif

namespace tsched {

TSCHED_API bool has_gpu() {
#if TSCHED_HAS_CUDA
  return detail::cuda::has_device();
#else
  return false;
#endif
}

TSCHED_API std::shared_ptr<detail::Queue> detail::open_queue(Device device) {
  if (device == Device::host) return host::make_queue();
#if TSCHED_HAS_CUDA
  return cuda::make_queue();
#else
  fail("there is no CUDA device to run on: this program was built without CUDA 13 and cuDNN 9");
#endif
}

}  // namespace tsched

#pragma once

#include <memory>

#include "tsched/cuda/backend.hpp"
#include "tsched/cuda/factory.hpp"
#include "tsched/cuda/queue.hpp"

namespace tsched::detail::cuda {

TSCHED_API bool has_device() { return why_no_device().empty(); }

TSCHED_API std::shared_ptr<Queue> make_queue() {
  if (!has_device()) fail("there is no CUDA device to run on: ", why_no_device());
  return std::make_shared<CudaQueue>();
}

TSCHED_API int device_of(const Queue& queue) { return static_cast<const CudaQueue&>(queue).device(); }

TSCHED_API BackendFactory backend_factory(const std::shared_ptr<Queue>& queue, const Tuning& tuning, bool captures) {
  return copies_of(CudaBackend(std::static_pointer_cast<CudaQueue>(queue), tuning, captures));
}

}  // namespace tsched::detail::cuda

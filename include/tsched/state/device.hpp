#pragma once

#include <cstdint>
#include <memory>

#include "tsched/core/linkage.hpp"
#include "tsched/core/queue.hpp"
#include "tsched/cuda/detect.hpp"

namespace tsched {

/// `automatic` is the current CUDA device if there is one, and otherwise the host.
enum class Device : std::uint8_t { automatic, host, cuda };

/// Whether the CUDA backend is built in, and has a driver and a GPU to run on.
[[nodiscard]] TSCHED_API bool has_gpu();

namespace detail {

[[nodiscard]] inline Device resolve(Device device) {
  return device != Device::automatic ? device : has_gpu() ? Device::cuda : Device::host;
}

[[nodiscard]] TSCHED_API std::shared_ptr<Queue> open_queue(Device device);

}  // namespace detail
}  // namespace tsched

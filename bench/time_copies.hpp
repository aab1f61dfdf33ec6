#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>
#include <tsched/tsched.hpp>

#include "time_step.hpp"

#if TSCHED_HAS_CUDA
#include <cuda_runtime_api.h>

namespace tsched::bench {

/// What a step's offloading would take with no kernel to wait for: its bytes in each direction as plain copies from and
/// to pinned memory, both directions at once. The median of seven, in milliseconds.
inline double time_copies(const Report& report) {
  constexpr std::int64_t chunk = 256 << 20;
  const auto require = [](cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  };
  struct Direction {
    const char* step;
    std::int64_t bytes = 0;
    void* from = nullptr;
    void* to = nullptr;
    cudaStream_t stream = nullptr;
  };
  std::array<Direction, 2> directions{{{"reload"}, {"offload"}}};
  auto& [in, out] = directions;
  for (void** host : {&in.from, &out.to}) require(cudaMallocHost(host, chunk));
  for (void** device : {&in.to, &out.from}) require(cudaMalloc(device, chunk));
  for (Direction& way : directions) {
    require(cudaStreamCreateWithFlags(&way.stream, cudaStreamNonBlocking));
    // A step counts what it reads and what it writes.
    for (const Report::Step& step : report.steps) way.bytes += step.name == way.step ? step.bytes / 2 : 0;
  }

  std::array<double, 7> rounds{};
  for (double& round : rounds) {
    const Clock::time_point start = Clock::now();
    for (const Direction& way : directions) {
      for (std::int64_t left = way.bytes; left > 0; left -= chunk)
        require(cudaMemcpyAsync(way.to, way.from, std::min(left, chunk), cudaMemcpyDefault, way.stream));
    }
    require(cudaDeviceSynchronize());
    round = milliseconds_since(start);
  }

  for (void* host : {in.from, out.to}) cudaFreeHost(host);
  for (void* device : {in.to, out.from}) cudaFree(device);
  for (const Direction& way : directions) cudaStreamDestroy(way.stream);
  std::ranges::sort(rounds);
  return rounds[3];
}

}  // namespace tsched::bench
#endif

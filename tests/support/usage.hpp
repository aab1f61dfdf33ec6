#pragma once

// What the process holds, for tests of leaks.

#include <malloc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "support/testing.hpp"

namespace testing {

struct Usage {
  std::int64_t heap_bytes = 0;
  std::int64_t mapped_bytes = 0;
  /// Pinned memory is among these.
  std::int64_t resident_bytes = 0;
  /// By all processes, up to a constant.
  std::int64_t device_bytes = 0;
  std::int64_t threads = 0;
  std::int64_t files = 0;

  [[nodiscard]] static Usage now([[maybe_unused]] Device device) {
    const auto entries = [](const char* folder) {
      return std::distance(std::filesystem::directory_iterator(folder), {});
    };
    Usage usage{.threads = entries("/proc/self/task"), .files = entries("/proc/self/fd")};
#if TSCHED_HAS_CUDA
    std::size_t free = 0;
    std::size_t total = 0;
    if (device == Device::cuda) REQUIRE(cudaMemGetInfo(&free, &total) == cudaSuccess);
    usage.device_bytes = static_cast<std::int64_t>(total - free);
#endif
    ::malloc_trim(0);
    std::ifstream("/proc/self/statm") >> usage.mapped_bytes >> usage.resident_bytes;
    usage.mapped_bytes *= ::sysconf(_SC_PAGESIZE);
    usage.resident_bytes *= ::sysconf(_SC_PAGESIZE);
    const struct mallinfo2 heap = ::mallinfo2();
    usage.heap_bytes = static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
    return usage;
  }

  Usage operator-(const Usage& before) const {
    return {
        heap_bytes - before.heap_bytes,     mapped_bytes - before.mapped_bytes, resident_bytes - before.resident_bytes,
        device_bytes - before.device_bytes, threads - before.threads,           files - before.files};
  }

  friend std::string to_string(const Usage& usage) {
    return ts::detail::cat(usage.heap_bytes, " bytes of heap, ", usage.resident_bytes, " resident, ",
                           usage.device_bytes, " on the device, ", usage.threads, " threads, ", usage.files, " files");
  }
};

}  // namespace testing

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tsched/core/dtype.hpp"

struct CUstream_st;

namespace tsched {

/// The same type as `cudaStream_t`, without CUDA's headers.
using CudaStream = CUstream_st*;

/// Reductions are sums of f32.
enum class Collective : std::uint8_t { all_reduce, reduce_scatter, all_gather };

/// The ranks that train one model. <tsched/mpi.hpp> and <tsched/nccl.hpp> have one each. Calls come one at a time,
/// though not always from one thread, and in the same order on every rank.
class Communicator {
 public:
  /// One tensor of a collective. Where the two differ in size, the larger has a part for each rank, in their order.
  struct Message {
    std::span<const std::byte> from;
    std::span<std::byte> to;
  };

  /// How long a rank waits for the others, unless its communicator is told otherwise.
  static constexpr std::chrono::seconds default_timeout{120};

  virtual ~Communicator() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// Host bytes, as many from each rank, joined in the order of the ranks. It waits.
  [[nodiscard]] virtual std::vector<std::byte> exchange(std::span<const std::byte> mine) = 0;

  /// With a stream the messages are in device memory, and the call may be captured. Without, it waits.
  virtual void run(Collective kind, std::span<const Message> messages, std::optional<CudaStream> stream) = 0;

  /// Called again and again while the host waits for the device. It throws if the other ranks are lost, or have kept
  /// this one waiting too long, and then ends the collectives that are under way.
  virtual void check(std::chrono::steady_clock::duration /*waited*/) {}

  /// If not, a program on the host has one stream, and so makes every call on its caller's thread.
  [[nodiscard]] virtual bool allows_threads() const { return true; }
};

using Ranks = std::shared_ptr<Communicator>;

namespace detail {
using Message = Communicator::Message;
}

}  // namespace tsched

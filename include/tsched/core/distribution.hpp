#pragma once

#include <cstdint>

#include "tsched/core/bytes.hpp"
#include "tsched/core/communicator.hpp"

namespace tsched {

/// What the planner takes a transfer to cost. `Program::replan` measures it.
struct Link {
  double latency_microseconds = 0;
  double bytes_per_microsecond = 1;
};

struct Sharding {
  /// Without them, there is one rank.
  Ranks ranks{};
  /// What each rank holds only a part of: nothing (0), optimizer state (1), gradients too (2), or parameters too (3).
  int stage = 0;
  /// Collectives of smaller tensors are merged up to about this size, and offloading's copies up to half of it.
  std::int64_t bucket_bytes = 32_MiB;
  /// NVLink's bus bandwidth between H100s, and the latency of one step round the ring.
  Link link{2, 360e3};
  /// Under accumulation, each rank sums whole gradients of its own, which are reduced once an update. With this they
  /// are reduced at every run, and from stage 1 on a rank holds only its part of the sums.
  bool reduce_every_run = false;
};

/// What may lie in pinned host memory. Without a budget all that is named does, and with one whatever is fastest.
struct Offload {
  bool optimizer = false;
  bool parameters = false;
  bool activations = false;
  /// One direction of PCIe 5.
  Link link{5, 50e3};

  [[nodiscard]] bool any() const { return optimizer || parameters || activations; }
};

}  // namespace tsched

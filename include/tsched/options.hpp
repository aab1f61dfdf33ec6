#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tsched/algo/effort.hpp"
#include "tsched/passes/rewrite.hpp"
#include "tsched/state.hpp"

namespace tsched {

using algo::Effort;

struct Options {
  /// A size for each named extent: `{batch = 128}`.
  std::vector<Size> sizes{};
  /// The most bytes that the program may hold on the device: state, inputs, outputs, activations and workspaces.
  std::optional<std::int64_t> memory_budget{};
  /// The most streams that the plan may use.
  int streams = 8;
  /// The order of a convolution's data, weight and bias gradients: "dwb" or "wbd".
  std::string scheme = "dwb";
  /// Chooses kernels by rule and not by timing, and only those that give the same bits on every run.
  bool deterministic = false;
  /// High effort times more kernels and searches longer for a plan.
  Effort effort = Effort::normal;
  /// Off, each op runs as a kernel of its own. For measuring what fusion is worth, and for debugging.
  bool fuse = true;
  /// Off, no two buffers share bytes, and nothing is recomputed for a budget.
  bool reuse_memory = true;
  /// With a `state`, the device is that state's.
  Device device = Device::automatic;
  /// State to share with other programs. Without one, the program gets its own.
  std::optional<State> state{};
  /// For the first values of new state, and for random ops.
  std::uint64_t seed = 0;
  /// Applied before differentiation.
  Rules rewrites = standard_rewrites();
  /// Applied after differentiation, in preference to the standard ones.
  Rules decompositions{};
};

}  // namespace tsched

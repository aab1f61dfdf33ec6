#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tsched/algo/effort.hpp"
#include "tsched/core/distribution.hpp"
#include "tsched/extend/library_fusions.hpp"
#include "tsched/extend/partitioner.hpp"
#include "tsched/extend/preset.hpp"
#include "tsched/extend/rules.hpp"
#include "tsched/state/state.hpp"

namespace tsched {

using algo::Effort;

namespace detail {

/// A number that knows whether it was given.
class RandomSeed {
 public:
  RandomSeed() = default;
  RandomSeed(std::uint64_t given) : given_(given) {}

  operator std::uint64_t() const { return given_.value_or(0); }
  [[nodiscard]] bool is_given() const { return given_.has_value(); }

 private:
  std::optional<std::uint64_t> given_;
};

}  // namespace detail

/// The built-in rewrites, as `Options::rewrites` starts.
[[nodiscard]] TSCHED_API Rules standard_rewrites();

struct Options {
  /// A size for each named extent: `{batch = 128}`.
  std::vector<Size> sizes{};
  /// The most bytes that the program may hold on the device: state, inputs, outputs, activations and workspaces.
  std::optional<std::int64_t> memory_budget{};
  /// Supplies the next three where they are not set. Empty means the default.
  std::string preset{};
  /// The most streams that the plan may use.
  std::optional<int> streams{};
  /// Off, steps are launched one by one on plain streams.
  std::optional<bool> capture{};
  /// The order of a convolution's data, weight and bias gradients: "dwb" or "wbd".
  std::optional<std::string> scheme{};
  /// Makes it an error that a step cannot be captured, that borrowed memory has to be copied, or that 16-bit attention
  /// misses the flash kernels.
  bool strict = false;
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
  /// For the first values of new state, and for random ops. It is 0 unless given.
  detail::RandomSeed seed{};
  /// Applied before differentiation.
  Rules rewrites = standard_rewrites();
  /// Applied after differentiation, in preference to the standard ones.
  Rules decompositions{};
  /// What the backend may hand to one kernel of a library.
  LibraryFusions library_fusions{};
  std::vector<Pass> passes{};
  /// `min_cut` unless given.
  Partitioner partitioner{};
  /// How many sizes of the named extents keep their plans. The least recently used goes first.
  int cached_plans = 4;
  /// A program that shares state and leaves these unset has those of the first. Only plain values may follow,
  /// since g++ 12 wrongly warns of a nested aggregate that is followed by anything that may throw.
  Sharding sharding{};
  Offload offload{};
  /// The type in which the state holds the new f32 parameters that this program does not train.
  DType frozen_dtype = DType::f32;
  /// Reads each parameter from its average, where the shared state has one.
  bool averaged = false;
  /// The optimizer also writes the 16-bit weights that the next run reads. Off, each run casts them.
  bool weight_copies = true;
  /// Works in one arena with the other programs on its state that set this. A split step cannot.
  bool share_arena = false;
  /// Gives each large input a second buffer, so that its copy from the host overlaps the run before.
  bool stage_inputs = true;
};

}  // namespace tsched

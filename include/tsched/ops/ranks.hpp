#pragma once

// Ops that are trivial on one rank, and that sharding turns into collectives.

#include <string>
#include <string_view>

#include "tsched/ops/api/ranks.hpp"
#include "tsched/ops/elementwise.hpp"

namespace tsched::detail {

struct MeanOverRanks {
  static constexpr std::string_view name = "mean_over_ranks";
  static Values decompose(const Call& call) { return call.inputs; }
};

/// The number of ranks, as an f32 scalar.
struct RankCount {
  static constexpr std::string_view name = "rank count";
  static Values decompose(const Call& call) { return {emit(call.graph, Fill{1}, call.results[0])}; }
};

/// A gradient summed over several runs. What depends on it changes nothing but in the last of them.
struct Accumulated {
  static constexpr std::string_view name = "accumulated gradient";
  Accumulation over;
  /// The slot that holds the sum.
  std::string slot;
  static Values decompose(const Call& call) { return call.inputs; }
};

}  // namespace tsched::detail

#pragma once

#include <optional>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/evaluate.hpp"

namespace tsched::detail {

/// How an anchor reads a value through a window. Anchors that do so alike can share a kernel's tile of that value.
struct StencilRead {
  ValueId source = 0;
  Sizes step{};
  Sizes period{};

  bool operator==(const StencilRead&) const = default;
};

/// A value that is computed once, in one kernel. Every other formula is repeated in each kernel that reads it.
/// An anchor is stored only if another kernel reads it.
struct Anchor {
  /// The points at which its formula runs: its own shape, or for a reduction its input's.
  Sizes domain{};
  /// Its reads of other anchors, and of values that no formula makes.
  std::vector<Access> accesses{};
  /// About how many operations each point takes.
  int work = 0;
  /// See `Op::period`.
  Sizes period{};
  /// The longest chain of ops in its formula.
  int depth = 0;
  /// How many library kernels come before it in the graph's order. They cut the graph into segments.
  int segment = 0;
  /// It is stored so that its operands can be freed, and so must not be fused into a kernel of a later segment.
  bool frees_operands = false;
  /// A sum whose terms are all 0 for ordinary data, so that a kernel usually skips its sweep.
  bool is_rare = false;
  std::optional<StencilRead> stencil{};
  /// The stencil's taps. Each takes a register, for its weight or its sum.
  std::int64_t taps = 0;
  /// If not 0, it sums a stencil whose first axis has this extent. That axis is left out of the domain and unrolled.
  std::int64_t unrolled = 0;
};

/// For each value, its Anchor if it is one.
using Anchors = std::vector<std::optional<Anchor>>;

/// Every reduction and stencil is an anchor, and every formula that must be stored or is costly to repeat. Without
/// `fuses`, so is every other op but a view or a constant.
[[nodiscard]] TSCHED_API Anchors choose_anchors(const GraphData& data, bool fuses);

}  // namespace tsched::detail

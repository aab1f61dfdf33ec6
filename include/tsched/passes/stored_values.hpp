#pragma once

// Which values lie in memory, and not only in a fused kernel's registers. The min cut and fusion ask here.

#include <cstdint>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Why a value lies in memory, from the weakest reason to the strongest. A view has no bytes, so its readers count for
/// the value under it.
enum class Stored : std::uint8_t {
  no,       ///< nothing needs it there, though fusion may still find it cheaper to store than to repeat
  likely,   ///< forward reads it before and after a library kernel, as it does a residual stream; or an epilogue makes
            ///< it
  result,   ///< it is an output, a new value of state, or saved for backward
  operand,  ///< it is an input or state, or a library kernel reads or writes it
};

/// By ValueId, for a graph of which it is not yet known what backward saves.
[[nodiscard]] TSCHED_API std::vector<Stored> stored_values(const GraphData& data);

/// The same after `partition`, when every forward value that backward reads is saved.
[[nodiscard]] TSCHED_API std::vector<Stored> stored_and_saved_values(const GraphData& partitioned);

}  // namespace tsched::detail

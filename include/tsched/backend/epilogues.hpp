#pragma once

#include <cstdint>

#include "tsched/backend/backend.hpp"
#include "tsched/backend/library_kernel.hpp"
#include "tsched/core/linkage.hpp"
#include "tsched/extend/library_fusions.hpp"
#include "tsched/graph/graph.hpp"
#include "tsched/ops/fused_product.hpp"

namespace tsched::detail {

/// Moves the work after large 16-bit products into their epilogues, where that would otherwise be a pass over memory
/// and `time` says that it pays. It runs before partitioning, so a recomputed product is the same op. Results smaller
/// than `least_elements` are left alone: they stay in cache, and a kernel for them costs little more than its launch.
[[nodiscard]] TSCHED_API Graph fuse_epilogues(const Graph& graph, const LibraryFusions& allowed,
                                              const KernelTimer& time, std::int64_t least_elements = 1 << 18);

}  // namespace tsched::detail

#pragma once

#include <optional>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/fusion/fuse.hpp"
#include "tsched/plan/region.hpp"

namespace tsched::detail {

/// Where a stored value lies.
struct Storage {
  std::size_t buffer = 0;
  Layout layout{};
};

/// For each value, its Storage if it has one.
using StorageMap = std::vector<std::optional<Storage>>;

/// Writes a group's formulas out as scalar code, which stores the members that have a Storage. Each slot's `argument`
/// is a `Storage::buffer`.
[[nodiscard]] TSCHED_API Region build_region(const GraphData& data, const Fusion& fusion, const StorageMap& storage,
                                             const Group& group, DType index_type);

}  // namespace tsched::detail

#pragma once

#include <cstdint>
#include <map>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"
#include "tsched/plan/plan.hpp"
#include "tsched/report/report.hpp"

namespace tsched::detail {

/// Lists a plan's buffers in a report that already has its steps. `fuses` is whether fusion was on.
TSCHED_API void describe_buffers(const Plan& plan, const Graph& graph, bool fuses, Report& report);

/// The arena's live bytes as a step function: a map from each time at which they change to their new sum.
[[nodiscard]] TSCHED_API std::map<double, std::int64_t> arena_load(const Report& report);

}  // namespace tsched::detail

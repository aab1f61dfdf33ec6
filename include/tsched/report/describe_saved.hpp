#pragma once

#include "tsched/core/linkage.hpp"
#include "tsched/graph/graph.hpp"
#include "tsched/report/report.hpp"

namespace tsched::detail {

/// Lists the forward values that backward saves or rematerializes, each with its reason. `by_min_cut` says that the
/// default partitioner chose them, so that its reasons apply.
TSCHED_API void describe_saved(const Graph& partitioned, bool by_min_cut, Report& report);

}  // namespace tsched::detail

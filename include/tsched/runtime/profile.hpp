#pragma once

#include "tsched/core/linkage.hpp"

namespace tsched::detail {

class PlanCache;

/// Runs the current plan on its last inputs, and gives the report each step's time. What the runs write outside the
/// arena is put back.
TSCHED_API void profile_steps(PlanCache& cache);

}  // namespace tsched::detail

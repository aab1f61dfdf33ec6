#pragma once

#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/lower/job.hpp"

namespace tsched::detail {

/// Horizontal fusion: gathers the many small pointwise kernels at the two ends of a step into a few launches: those
/// that read only state, such as the casts of weights, and those that write only state, such as optimizer updates. No
/// such kernel depends on another of its kind.
[[nodiscard]] TSCHED_API std::vector<Job> bundle_jobs(std::vector<Job> jobs, const Plan& plan);

}  // namespace tsched::detail

#pragma once

#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/lower/job.hpp"
#include "tsched/lower/lower.hpp"

namespace tsched::detail {

/// Adds the order that data alone does not give, and a copy wherever a buffer cannot be overwritten in place. The
/// copies' buffers are added to `plan`.
[[nodiscard]] TSCHED_API std::vector<Job> order_jobs(std::vector<Job> jobs, Plan& plan, DType index_type,
                                                     const LoweringOptions& options);

}  // namespace tsched::detail

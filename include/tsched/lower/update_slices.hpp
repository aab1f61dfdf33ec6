#pragma once

#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/lower/job.hpp"

namespace tsched::detail {

/// Where a task changes a slice, gives the tensor's old and new value one buffer, and tells the planner which slices of
/// it each job uses. The jobs come back in an order in which they could run one by one. If the old value is still
/// needed afterwards, the task works on a copy.
[[nodiscard]] TSCHED_API std::vector<Job> update_slices_in_place(std::vector<Job> jobs, Plan& plan, DType index_type,
                                                                 bool split);

}  // namespace tsched::detail

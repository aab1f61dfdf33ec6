#pragma once

#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/lower/job.hpp"
#include "tsched/lower/lower.hpp"

namespace tsched::detail {

/// Moves each product into the job of the first region that reads it, where the backend finds that faster. The product
/// is then stored only if another job reads it. In backward, a later reader or a large weight's update may move to the
/// product instead.
[[nodiscard]] TSCHED_API std::vector<Job> fuse_products(std::vector<Job> jobs, const std::vector<algo::Buffer>& buffers,
                                                        const LoweringOptions& options);

}  // namespace tsched::detail

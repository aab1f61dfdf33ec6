#pragma once

#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/fusion/build_region.hpp"
#include "tsched/lower/job.hpp"

namespace tsched::detail {

/// A job for each unit that computes something, each after those that it reads. With `spares`, also jobs that compute
/// one buffer again, which run only if a memory budget rematerializes it.
[[nodiscard]] TSCHED_API std::vector<Job> make_jobs(const GraphData& data, const Fusion& fusion, StorageMap storage,
                                                    const std::vector<algo::Buffer>& buffers, DType index_type,
                                                    bool spares);

}  // namespace tsched::detail

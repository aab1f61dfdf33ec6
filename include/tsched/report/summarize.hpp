#pragma once

#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/core/linkage.hpp"
#include "tsched/report/report.hpp"

namespace tsched::detail {

/// Fills in the report's steps with their predicted times, the critical path, the transfers and the arena's size.
TSCHED_API void describe_schedule(const Plan& plan, const std::vector<KernelChoice>& choices, bool captures,
                                  Report& report);

/// Adds a fallback for each step that cannot be captured, and then those that the backend reported. Returns, for each,
/// the half of a split step that it is in.
[[nodiscard]] TSCHED_API std::vector<Half> describe_fallbacks(const Plan& plan,
                                                              const std::vector<KernelChoice>& choices, bool captures,
                                                              Report& report);

}  // namespace tsched::detail

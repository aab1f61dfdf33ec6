#pragma once

#include <memory>

#include "tsched/core/linkage.hpp"
#include "tsched/runtime/function.hpp"
#include "tsched/runtime/options.hpp"
#include "tsched/runtime/planned.hpp"
#include "tsched/runtime/runtime.hpp"

namespace tsched::detail {

/// What runs a program's calls. It plans and captures for the options' sizes at once, and for others as they come.
[[nodiscard]] TSCHED_API std::shared_ptr<Runtime> make_runtime(const Graph& graph, const Options& options,
                                                               std::unique_ptr<Planner> planner);

/// It asks the planner for one plan, at the options' sizes.
[[nodiscard]] TSCHED_API Function make_function(const Graph& graph, const Options& options, Planner& planner);

}  // namespace tsched::detail

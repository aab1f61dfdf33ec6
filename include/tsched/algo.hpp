#pragma once

// The planner's algorithms, for any DAG. They know nothing of tensors or CUDA.

#include "tsched/algo/decompose.hpp"
#include "tsched/algo/instantiate.hpp"
#include "tsched/algo/min_cut.hpp"
#include "tsched/algo/pack/pack.hpp"
#include "tsched/algo/plan/color_streams.hpp"
#include "tsched/algo/plan/schedule.hpp"
#include "tsched/algo/reachability.hpp"
#include "tsched/algo/verify.hpp"
#include "tsched/core/version.hpp"

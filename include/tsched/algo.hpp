#pragma once

// The planner's algorithms, for any DAG. They know nothing of tensors or CUDA.

#include "tsched/algo/color_streams.hpp"
#include "tsched/algo/decompose.hpp"
#include "tsched/algo/instantiate.hpp"
#include "tsched/algo/min_cut.hpp"
#include "tsched/algo/pack.hpp"
#include "tsched/algo/reachability.hpp"
#include "tsched/algo/schedule.hpp"
#include "tsched/algo/verify.hpp"
#include "tsched/core/version.hpp"

#pragma once

// All that building a graph takes. A file that does not call `compile` builds much faster with this header alone.

#include "tsched/core/version.hpp"
#include "tsched/nn/convolutions.hpp"
#include "tsched/nn/group_norm.hpp"
#include "tsched/nn/layers.hpp"
#include "tsched/nn/optimizers.hpp"
#include "tsched/nn/training.hpp"
#include "tsched/nn/transformer.hpp"
#include "tsched/ops/activations.hpp"
#include "tsched/ops/check.hpp"
#include "tsched/ops/control/control_flow.hpp"
#include "tsched/ops/conv/pool.hpp"
#include "tsched/ops/conv/upsample.hpp"
#include "tsched/ops/custom/apply.hpp"
#include "tsched/ops/custom/task.hpp"
#include "tsched/ops/random.hpp"
#include "tsched/ops/ranks.hpp"
#include "tsched/ops/softmax.hpp"

#ifndef TSCHED_PRECOMPILED
#include "tsched/core/definitions.ipp"
#include "tsched/formula/definitions.ipp"
#include "tsched/graph/definitions.ipp"
#include "tsched/nn/definitions.ipp"
#include "tsched/ops/definitions.ipp"
#endif

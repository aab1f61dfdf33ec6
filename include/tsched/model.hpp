#pragma once

// All that building a graph takes. A file that does not call `compile` builds much faster with this header alone.

#include "tsched/core/version.hpp"
#include "tsched/nn/convolutions.hpp"
#include "tsched/nn/group_norm.hpp"
#include "tsched/nn/layers.hpp"
#include "tsched/nn/optimizers.hpp"
#include "tsched/nn/training.hpp"
#include "tsched/nn/transformer.hpp"
#include "tsched/ops/api/activations.hpp"
#include "tsched/ops/api/attention.hpp"
#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/control/control_flow.hpp"
#include "tsched/ops/api/conv/pool.hpp"
#include "tsched/ops/api/conv/upsample.hpp"
#include "tsched/ops/api/custom/task.hpp"
#include "tsched/ops/api/gradient.hpp"
#include "tsched/ops/api/losses.hpp"
#include "tsched/ops/api/math.hpp"
#include "tsched/ops/api/matmul.hpp"
#include "tsched/ops/api/overwrite.hpp"
#include "tsched/ops/api/random.hpp"
#include "tsched/ops/api/ranks.hpp"
#include "tsched/ops/api/rounding.hpp"
#include "tsched/ops/api/softmax.hpp"
#include "tsched/ops/api/sum.hpp"

#ifndef TSCHED_PRECOMPILED
#include "tsched/core/definitions.ipp"
#include "tsched/formula/definitions.ipp"
#include "tsched/graph/definitions.ipp"
#include "tsched/nn/definitions.ipp"
#include "tsched/ops/definitions.ipp"
#endif

#pragma once

#include "tsched/compile.hpp"
#include "tsched/nn/layers.hpp"
#include "tsched/nn/optimizers.hpp"
#include "tsched/ops/activations.hpp"
#include "tsched/ops/apply.hpp"
#include "tsched/ops/pool.hpp"
#include "tsched/ops/random.hpp"
#include "tsched/ops/softmax.hpp"

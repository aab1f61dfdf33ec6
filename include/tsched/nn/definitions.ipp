#pragma once

#include "tsched/nn/convolutions.ipp"
#include "tsched/nn/group_norm.ipp"
#include "tsched/nn/init.ipp"
#include "tsched/nn/layers.ipp"
#include "tsched/nn/optimizers.ipp"
#include "tsched/nn/schedules.ipp"
#include "tsched/nn/training.ipp"
#include "tsched/nn/transformer.ipp"

#pragma once

#include "tsched/autodiff/bodies.ipp"
#include "tsched/autodiff/differentiate.ipp"
#include "tsched/autodiff/differentiate_control.ipp"
#include "tsched/autodiff/halves.ipp"
#include "tsched/autodiff/partition.ipp"

#pragma once

#include "tsched/core/array.ipp"
#include "tsched/core/extent.ipp"
#include "tsched/core/tensor_type.ipp"

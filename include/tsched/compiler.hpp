#pragma once

// The definitions of all that is marked TSCHED_API. See core/linkage.hpp.

#include "tsched/autodiff/definitions.ipp"
#include "tsched/compile/definitions.ipp"
#include "tsched/core/definitions.ipp"
#include "tsched/cuda/detect.hpp"
#include "tsched/dist/definitions.ipp"
#include "tsched/extend/definitions.ipp"
#include "tsched/formula/definitions.ipp"
#include "tsched/fusion/definitions.ipp"
#include "tsched/graph/definitions.ipp"
#include "tsched/host/definitions.ipp"
#include "tsched/io/definitions.ipp"
#include "tsched/lower/definitions.ipp"
#include "tsched/nn/definitions.ipp"
#include "tsched/ops/definitions.ipp"
#include "tsched/passes/definitions.ipp"
#include "tsched/plan/definitions.ipp"
#include "tsched/report/definitions.ipp"
#include "tsched/rewrites/definitions.ipp"
#include "tsched/runtime/definitions.ipp"
#include "tsched/state/definitions.ipp"

// Header-only, these come with pytorch.hpp.
#ifdef TSCHED_PRECOMPILED
#include "tsched/aten/definitions.ipp"
#include "tsched/pytorch/definitions.ipp"
#endif

#if TSCHED_HAS_CUDA
#include "tsched/cuda/definitions.ipp"
#endif

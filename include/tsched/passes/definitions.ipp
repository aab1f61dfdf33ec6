#pragma once

#include "tsched/passes/bind_sizes.ipp"
#include "tsched/passes/choose_layouts.ipp"
#include "tsched/passes/copy_weights.ipp"
#include "tsched/passes/decompose.ipp"
#include "tsched/passes/effects.ipp"
#include "tsched/passes/guard_updates.ipp"
#include "tsched/passes/materialize.ipp"
#include "tsched/passes/place_slices.ipp"
#include "tsched/passes/simplify.ipp"
#include "tsched/passes/stored_values.ipp"

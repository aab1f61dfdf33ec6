#pragma once

#include "tsched/runtime/adopted.ipp"
#include "tsched/runtime/compiled.ipp"
#include "tsched/runtime/function.ipp"
#include "tsched/runtime/held_weights.ipp"
#include "tsched/runtime/profile.ipp"
#include "tsched/runtime/program.ipp"
#include "tsched/runtime/run.ipp"
#include "tsched/runtime/runtime.ipp"
#include "tsched/runtime/sharing.ipp"

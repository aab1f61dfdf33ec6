#pragma once

#include "tsched/runtime/program.ipp"
#include "tsched/runtime/run.ipp"
#include "tsched/runtime/runtime.ipp"

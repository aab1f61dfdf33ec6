#pragma once

#include "tsched/plan/captured_parts.ipp"
#include "tsched/plan/epilogue.ipp"
#include "tsched/plan/no_reuse.ipp"
#include "tsched/plan/region.ipp"
#include "tsched/plan/schedule_tasks.ipp"

#pragma once

#include "tsched/aten/call.ipp"
#include "tsched/aten/standard.ipp"
#include "tsched/aten/table.ipp"

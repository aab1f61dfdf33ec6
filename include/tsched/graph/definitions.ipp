#pragma once

#include "tsched/graph/api.ipp"
#include "tsched/graph/op.ipp"
#include "tsched/graph/value.ipp"

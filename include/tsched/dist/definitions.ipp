#pragma once

#include "tsched/dist/accumulation.ipp"
#include "tsched/dist/agreement.ipp"
#include "tsched/dist/passes.ipp"
#include "tsched/dist/whole_batch.ipp"

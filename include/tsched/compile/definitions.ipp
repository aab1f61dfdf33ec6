#pragma once

#include "tsched/compile/compile.ipp"
#include "tsched/compile/open_queue.ipp"
#include "tsched/compile/stage.ipp"

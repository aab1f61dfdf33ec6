#pragma once

#include "tsched/compile/compile.hpp"
#include "tsched/model.hpp"

#ifdef TSCHED_INLINE_DEFINITIONS
#include "tsched/compiler.hpp"
#endif

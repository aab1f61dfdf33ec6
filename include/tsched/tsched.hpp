#pragma once

#include "tsched/compile/compile.hpp"
#include "tsched/model.hpp"

#ifndef TSCHED_PRECOMPILED
#include "tsched/compiler.hpp"
#endif

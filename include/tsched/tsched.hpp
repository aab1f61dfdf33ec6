#pragma once

#include "tsched/compile.hpp"
#include "tsched/model.hpp"

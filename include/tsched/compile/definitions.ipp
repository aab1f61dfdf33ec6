#pragma once

#include "tsched/compile/compile.ipp"

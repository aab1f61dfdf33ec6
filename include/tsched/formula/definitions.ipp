#pragma once

#include "tsched/formula/gathering.ipp"
#include "tsched/formula/scalar.ipp"

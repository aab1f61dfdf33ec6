#pragma once

#include "tsched/formula/scalar.ipp"

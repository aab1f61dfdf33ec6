#pragma once

#include "tsched/state/state.ipp"

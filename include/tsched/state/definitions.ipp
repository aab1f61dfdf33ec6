#pragma once

#include "tsched/state/adoption.ipp"
#include "tsched/state/claims.ipp"
#include "tsched/state/entry.ipp"
#include "tsched/state/state.ipp"
#include "tsched/state/store.ipp"

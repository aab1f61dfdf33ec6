#pragma once

#include "tsched/extend/library_fusions.ipp"
#include "tsched/extend/pass.ipp"
#include "tsched/extend/preset.ipp"
#include "tsched/extend/rules.ipp"
#include "tsched/extend/transform.ipp"

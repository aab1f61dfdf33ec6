#pragma once

#include "tsched/fusion/anchors.ipp"
#include "tsched/fusion/build_region.ipp"
#include "tsched/fusion/fuse.ipp"

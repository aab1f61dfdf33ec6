#pragma once

#include "tsched/rewrites/rewrite.ipp"

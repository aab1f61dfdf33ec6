#pragma once

#include "tsched/io/arrays.ipp"

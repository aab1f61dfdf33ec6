#pragma once

#include "tsched/cuda/factory.ipp"

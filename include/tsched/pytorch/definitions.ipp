#pragma once

#include "tsched/pytorch/model.ipp"

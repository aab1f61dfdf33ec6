#pragma once

#include "tsched/host/factory.ipp"

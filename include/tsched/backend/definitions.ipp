#pragma once

#include "tsched/backend/epilogues.ipp"

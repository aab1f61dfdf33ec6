#pragma once

#include "tsched/graph/api.hpp"

namespace tsched::nn {

[[nodiscard]] TSCHED_API Initializer uniform(double low, double high);

[[nodiscard]] TSCHED_API Initializer normal(double mean, double deviation);

}  // namespace tsched::nn

#pragma once

#include <cstdint>

#include "tsched/ops/api/conv/nodes.hpp"
#include "tsched/ops/api/conv/options.hpp"
#include "tsched/ops/arithmetic.hpp"

namespace tsched::detail {

TSCHED_API double Convolution::work(const TensorType& output, const TensorType& filter) {
  const std::int64_t per_output = filter.elements() / filter.shape[0].value();
  return 2.0 * static_cast<double>(output.elements()) * static_cast<double>(per_output);
}

}  // namespace tsched::detail

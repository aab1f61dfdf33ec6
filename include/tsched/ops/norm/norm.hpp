#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include "tsched/ops/api/norm/norm.hpp"
#include "tsched/ops/math.hpp"
#include "tsched/ops/norm/moments.hpp"

namespace tsched::detail {

inline Value norm(const op::Norm& op, const Values& inputs, Site site = {}) {
  const std::string_view name = op.centered ? "layer_norm" : "rms_norm";
  const Value x = require_below_f64(name, inputs[0], site);
  if (x.rank() == 0) reject(name, x, site, x.type(), " has no axis to normalize");
  if (!(op.epsilon >= 0 && std::isfinite(op.epsilon))) reject(name, x, site, op.epsilon, " is no epsilon");
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i].dtype() == DType::f64) require_below_f64(name, inputs[i], site);
    if (!is_real(inputs[i].dtype()) || inputs[i].shape() != Dims{x.shape().back()}) {
      reject(name, x, site, inputs[i].type(), " is not one real number for each column of ", x.type());
    }
  }
  require_epsilon(op.centered ? "layer_norm" : "rms_norm", x, op.epsilon, site);
  std::vector<TensorType> results(op.centered ? 3 : 2, reduced_type({DType::f32, x.shape()}, {x.rank() - 1}));
  results[0] = x.type();
  return data_of(x.graph()).add(op, inputs, results, site)[0];
}

}  // namespace tsched::detail

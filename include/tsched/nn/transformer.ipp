#pragma once

#include "tsched/nn/transformer.hpp"
#include "tsched/ops/attention.hpp"
#include "tsched/ops/embedding.hpp"
#include "tsched/ops/norm/norm.hpp"

namespace tsched::detail {

TSCHED_API Value column_parameter(const std::string& name, Value x, double initial, Site site) {
  return data_of(x.graph()).state(name, {DType::f32, {x.shape().back()}}, Role::parameter, {initial}, site);
}

}  // namespace tsched::detail

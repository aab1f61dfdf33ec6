#pragma once

#include <cmath>
#include <utility>

#include "tsched/nn/layers.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/ops/norm/batch_norm.hpp"

namespace tsched::detail {

TSCHED_API Value layer_parameter(Value x, const std::string& name, Dims shape, std::int64_t fan_in, Axes file_axes,
                                 Site site) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  VariableOptions options{nn::uniform(-bound, bound), std::move(file_axes)};
  return cast(data_of(x.graph()).state(name, {DType::f32, std::move(shape)}, Role::parameter, std::move(options), site),
              x.dtype(), site);
}

TSCHED_API Value linear_layer(const std::string& name, Value x, int outputs, bool has_bias, Site site) {
  const std::int64_t inputs = x.shape().back().value();
  const Value y =
      matmul(x, flipped(layer_parameter(x, name + ".weight", {outputs, inputs}, inputs, {}, site), site), site);
  return has_bias ? add(y, layer_parameter(x, name + ".bias", {outputs}, inputs, {}, site), site) : y;
}

TSCHED_API Value batch_norm_layer(const std::string& name, Value x, const BatchNormOptions& options, Site site) {
  GraphData& data = data_of(x.graph());
  const auto state = [&](const char* part, Role role, double initial) {
    return data.state(name + part, {DType::f32, {x.shape().back()}}, role, {initial}, site);
  };
  const Value weight = state(".weight", Role::parameter, 1);
  const Value bias = state(".bias", Role::parameter, 0);
  const Value mean = state(".running_mean", Role::buffer, 0);
  const Value variance = state(".running_var", Role::buffer, 1);
  const Value batches = data.state(name + ".num_batches_tracked", {DType::i64}, Role::counter, {}, site);
  if (options.mode.value_or(data.mode) == Mode::training) {
    advance(batches, [&](Value count) { return add(count, 1, site); }, site);
  }
  return batch_norm(x, weight, bias, mean, variance, options, site);
}

}  // namespace tsched::detail

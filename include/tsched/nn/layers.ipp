#pragma once

#include <cmath>
#include <utility>

#include "tsched/nn/layers.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/ops/norm/batch_norm.hpp"

namespace tsched {
namespace detail {

TSCHED_API Value layer_parameter(Value x, const std::string& name, Dims shape, std::int64_t fan_in, Axes file_axes,
                                 Site site) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  const VariableOptions options{nn::uniform(-bound, bound), std::move(file_axes)};
  return cast(x.graph().parameter(name, {DType::f32, std::move(shape)}, options, site), x.dtype(), site);
}

TSCHED_API std::int64_t layer_inputs(std::string_view layer, Value x, int least_rank, Site site) {
  if (require_real(layer, x, site).rank() < least_rank) reject(layer, x, site, x.type(), " has too few axes");
  if (!x.shape().back().is_constant()) reject(layer, x, site, "the last extent of ", x.type(), " must be a constant");
  return x.shape().back().value();
}

TSCHED_API Value column_parameter(const std::string& name, Value x, double initial, Site site) {
  return x.graph().parameter(name, {DType::f32, {x.shape().back()}}, {initial}, site);
}

}  // namespace detail

namespace nn {

TSCHED_API Value linear(const std::string& name, Value x, std::int64_t outputs, const LinearOptions& options,
                        Site site) {
  using namespace detail;
  const std::int64_t inputs = layer_inputs("linear", x, 1, site);
  const Value y =
      matmul(x, flipped(layer_parameter(x, name + ".weight", {outputs, inputs}, inputs, {}, site), site), site);
  return options.bias ? add(y, layer_parameter(x, name + ".bias", {outputs}, inputs, {}, site), site) : y;
}

TSCHED_API Value batch_norm(const std::string& name, Value x, const BatchNormOptions& options, Site site) {
  using namespace detail;
  if (require_real("batch_norm", x, site).rank() < 2) reject("batch_norm", x, site, x.type(), " has too few axes");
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
  return tsched::batch_norm(x, weight, bias, mean, variance, options, site);
}

}  // namespace nn
}  // namespace tsched

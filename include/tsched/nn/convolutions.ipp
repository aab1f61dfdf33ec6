#pragma once

#include "tsched/nn/convolutions.hpp"
#include "tsched/ops/api/conv/conv.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched::detail {

TSCHED_API Value convolution_layer(const std::string& name, const ConvForm& form, Value x, const Dims& filter,
                                   bool has_bias, Site site) {
  const Sizes sizes = TensorType{DType::f32, filter}.sizes();
  // PyTorch counts so for a transposed filter too, though that is then its fan-out.
  const std::int64_t fan_in = product(sizes) / sizes[0];
  Axes file_axes = first_axes(form.axes + 1);
  file_axes.insert(file_axes.begin() + 1, form.axes + 1);
  const Value weight = layer_parameter(x, name + ".weight", filter, fan_in, file_axes, site);
  const Dims outputs{form.outputs(sizes[0], sizes.back())};
  const Value bias = has_bias ? layer_parameter(x, name + ".bias", outputs, fan_in, {}, site) : Value{};
  return convolve(form, x, weight, bias, site);
}

}  // namespace tsched::detail

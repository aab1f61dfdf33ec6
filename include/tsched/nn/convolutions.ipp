#pragma once

#include "tsched/nn/convolutions.hpp"
#include "tsched/ops/api/conv/conv.hpp"
#include "tsched/ops/conv/filter.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched {
namespace detail {

TSCHED_API Value convolution_layer(const std::string& name, const ConvForm& form, Value x, std::int64_t channels,
                                   const AxisValues& size, bool has_bias, Site site) {
  const std::int64_t inputs = layer_inputs(form.name(), x, form.axes + 2, site);
  if (form.groups < 1 || inputs % form.groups != 0 || channels % form.groups != 0)
    reject(form.name(), x, site, form.groups, " groups do not divide ", inputs, " and ", channels, " channels");
  Sizes sizes{form.transposed ? inputs : channels};
  sizes.insert(sizes.end(), size.begin(), size.begin() + form.axes);
  sizes.push_back((form.transposed ? channels : inputs) / form.groups);
  const Dims filter = dims_of(sizes);
  require_valid(cat("the filter of ", form.name()), {DType::f32, filter}, site);
  // PyTorch counts so for a transposed filter too, though that is then its fan-out.
  const std::int64_t fan_in = product(sizes) / sizes[0];
  const Value weight = layer_parameter(x, name + ".weight", filter, fan_in, filter_file_axes(form.axes + 2), site);
  const Value bias = has_bias ? layer_parameter(x, name + ".bias", {channels}, fan_in, {}, site) : Value{};
  return convolve(form, x, weight, bias, site);
}

}  // namespace detail

namespace nn {

TSCHED_API Value conv1d(const std::string& name, Value x, std::int64_t channels, int size, const Conv1dOptions& options,
                        Site site) {
  return detail::convolution_layer(name, detail::ConvForm::of(options), x, channels, detail::each_axis(size),
                                   options.bias, site);
}

TSCHED_API Value conv2d(const std::string& name, Value x, std::int64_t channels, Pair size,
                        const Conv2dOptions& options, Site site) {
  return detail::convolution_layer(name, detail::ConvForm::of(options), x, channels, detail::each_axis(size),
                                   options.bias, site);
}

TSCHED_API Value conv3d(const std::string& name, Value x, std::int64_t channels, Triple size,
                        const Conv3dOptions& options, Site site) {
  return detail::convolution_layer(name, detail::ConvForm::of(options), x, channels, detail::each_axis(size),
                                   options.bias, site);
}

TSCHED_API Value conv_transpose1d(const std::string& name, Value x, std::int64_t channels, int size,
                                  const ConvTranspose1dOptions& options, Site site) {
  return detail::convolution_layer(name, detail::ConvForm::of(options), x, channels, detail::each_axis(size),
                                   options.bias, site);
}

TSCHED_API Value conv_transpose2d(const std::string& name, Value x, std::int64_t channels, Pair size,
                                  const ConvTranspose2dOptions& options, Site site) {
  return detail::convolution_layer(name, detail::ConvForm::of(options), x, channels, detail::each_axis(size),
                                   options.bias, site);
}

TSCHED_API Value conv_transpose3d(const std::string& name, Value x, std::int64_t channels, Triple size,
                                  const ConvTranspose3dOptions& options, Site site) {
  return detail::convolution_layer(name, detail::ConvForm::of(options), x, channels, detail::each_axis(size),
                                   options.bias, site);
}

}  // namespace nn
}  // namespace tsched

#pragma once

#include "tsched/ops/api/conv/form.hpp"
#include "tsched/ops/conv/form.hpp"

namespace tsched::detail {

TSCHED_API std::string ConvForm::name() const { return cat(transposed ? "conv_transpose" : "conv", axes, "d"); }

TSCHED_API double ConvForm::span(int axis, std::int64_t input, std::int64_t filter_extent) const {
  return std::max(static_cast<double>(input) * (transposed ? stride[axis] : 1) + 2.0 * std::max(padding[axis], 0),
                  static_cast<double>(filter_extent - 1) * dilation[axis]);
}

TSCHED_API Value convolve(const ConvForm& form, Value x, Value filter, Value bias, Site site) {
  const TensorType result = convolved_type(form, x, filter, bias, site);
  std::array<Slide, 3> slides{};
  for (int axis = 0; axis < form.axes; ++axis) {
    slides[3 - form.axes + axis] = form.slide(axis, filter.shape()[axis + 1].value());
    // A whole stride of output padding makes room for a window that has no input.
    x = pad(x, axis + 1, 0, form.output_padding[axis] / form.stride[axis], site);
  }
  const Convolution conv{Window::of(slides[1], slides[2]), form.groups, slides[0]};
  const auto fitted = [&](const Dims& shape) { return conv.is_3d() ? shape : as_images(shape); };
  Values inputs{reshape(x, fitted(x.shape()), site), reshape(filter, fitted(filter.shape()), site)};
  if (bias) inputs.push_back(bias);
  const Op flat = form.transposed ? Op(op::ConvTranspose2d{conv}) : Op(op::Conv2d{conv});
  const Op deep = form.transposed ? Op(op::ConvTranspose3d{conv}) : Op(op::Conv3d{conv});
  return reshape(emit(conv.is_3d() ? deep : flat, inputs, {result.dtype, fitted(result.shape)}, site), result.shape,
                 site);
}

}  // namespace tsched::detail

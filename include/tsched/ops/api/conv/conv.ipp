#pragma once

#include "tsched/ops/api/conv/conv.hpp"
#include "tsched/ops/conv/form.hpp"

namespace tsched {

TSCHED_API Value conv1d(Value x, Value filter, Value bias, const Conv1dOptions& options, Site site) {
  return detail::convolve(detail::ConvForm::of(options), x, filter, bias, site);
}

TSCHED_API Value conv2d(Value x, Value filter, Value bias, const Conv2dOptions& options, Site site) {
  return detail::convolve(detail::ConvForm::of(options), x, filter, bias, site);
}

TSCHED_API Value conv3d(Value x, Value filter, Value bias, const Conv3dOptions& options, Site site) {
  return detail::convolve(detail::ConvForm::of(options), x, filter, bias, site);
}

TSCHED_API Value conv_transpose1d(Value x, Value filter, Value bias, const ConvTranspose1dOptions& options, Site site) {
  return detail::convolve(detail::ConvForm::of(options), x, filter, bias, site);
}

TSCHED_API Value conv_transpose2d(Value x, Value filter, Value bias, const ConvTranspose2dOptions& options, Site site) {
  return detail::convolve(detail::ConvForm::of(options), x, filter, bias, site);
}

TSCHED_API Value conv_transpose3d(Value x, Value filter, Value bias, const ConvTranspose3dOptions& options, Site site) {
  return detail::convolve(detail::ConvForm::of(options), x, filter, bias, site);
}

}  // namespace tsched

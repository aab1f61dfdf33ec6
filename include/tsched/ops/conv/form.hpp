#pragma once

// What the six convolutions share: the checks on their operands, and the types of their results.

#include <algorithm>
#include <string>

#include "tsched/ops/api/conv/form.hpp"
#include "tsched/ops/api/conv/nodes.hpp"
#include "tsched/ops/elementwise.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched::detail {

[[nodiscard]] inline TensorType convolved_type(const ConvForm& form, Value x, Value filter, Value bias, Site site) {
  const std::string name = form.name();
  const Dims w = filter.shape();
  TensorType result = require_below_f64(name, x, site).type();
  if (x.rank() != form.axes + 2 || filter.rank() != x.rank() || !std::ranges::all_of(w, &Extent::is_constant) ||
      form.groups < 1 || w[0].value() % form.groups != 0 || x.dtype() != filter.dtype() ||
      result.shape.back() != form.inputs(w[0].value(), w.back().value())) {
    reject(name, x, site, "cannot convolve ", x.type(), " with ", filter.type(), " in ", form.groups, " groups");
  }
  if (filter.type().elements() > INT32_MAX) reject(name, x, site, filter.type(), " has 2^31 elements or more");
  result.shape.back() = form.outputs(w[0].value(), w.back().value());
  if (bias && bias.type() != TensorType{x.dtype(), {result.shape.back()}}) {
    reject(name, x, site, "the bias ", bias.type(), " does not suit the filter ", filter.type());
  }
  if (!form.slides_are_valid()) reject(name, x, site, "stride and dilation must be positive, and padding not negative");
  if (!form.output_padding_is_valid()) {
    reject(name, x, site, "the output padding must be less than the stride or the dilation, and not negative");
  }
  for (int axis = 1; axis <= form.axes; ++axis) {
    if (!result.shape[axis].is_constant()) reject(name, x, site, "axis ", axis, " of ", x.type(), " is not constant");
    if (form.span(axis - 1, result.shape[axis].value(), w[axis].value()) > longest_slide)
      reject(name, x, site, "along axis ", axis, ", ", x.type(), " or ", filter.type(), " spans more than 2^30 places");
    result.shape[axis] = form.extent(axis - 1, result.shape[axis].value(), w[axis].value());
    if (result.shape[axis].value() > 0) continue;
    if (form.transposed) reject(name, x, site, "the padding leaves nothing of axis ", axis, " of the result");
    reject(name, x, site, "the ", join(Dims(w.begin() + 1, w.end() - 1), "x"), " window does not fit ", x.type());
  }
  return result;
}

/// A sequence is an image of height 1, and a volume is a batch of images.
[[nodiscard]] inline Dims as_images(Dims shape) {
  if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
  return shape.size() == 4 ? shape : Dims{shape[0] * shape[1], shape[2], shape[3], shape[4]};
}

}  // namespace tsched::detail

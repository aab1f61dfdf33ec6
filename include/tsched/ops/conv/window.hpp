#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tsched/graph/graph.hpp"
#include "tsched/ops/api/conv/window.hpp"

namespace tsched::detail {

/// A window that may cover an input element, and the test for whether it does.
struct Window::Cover {
  Coordinates window;
  std::optional<Scalar> covers;
  /// Which of its taps lies on the element.
  Index tap;
};

/// The type that sliding a window over x gives, with `channels` channels.
[[nodiscard]] inline TensorType windowed_type(std::string_view op, Value x, const Window& window, Extent channels,
                                              bool rounds_up, Site site) {
  TensorType result = x.type();
  if (result.rank() != 4 || !result.shape[1].is_constant() || !result.shape[2].is_constant()) {
    reject(op, x, site, x.type(), " is not [batch, height, width, channels] with a constant height and width");
  }
  if (!window.is_valid()) reject(op, x, site, "size, stride and dilation must be positive, and padding not negative");
  for (const int axis : {1, 2}) {
    if (static_cast<double>(result.shape[axis].value()) + 2.0 * window.along(axis).padding > longest_slide)
      reject(op, x, site, "axis ", axis, " of ", x.type(), " is longer than 2^30 with its padding");
    const std::int64_t count = window.count(axis, result.shape[axis].value(), rounds_up);
    if (count < 1)
      reject(op, x, site, "the ", window.size.height, "x", window.size.width, " window does not fit ", x.type());
    result.shape[axis] = count;
  }
  result.shape[3] = channels;
  return result;
}

}  // namespace tsched::detail

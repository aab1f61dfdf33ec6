#pragma once

#include "tsched/ops/api/conv/window.hpp"
#include "tsched/ops/conv/window.hpp"

namespace tsched::detail {

TSCHED_API Coordinates Window::under(Coordinates out, int tap) const {
  out[1] = out[1] * stride.height + (tap / size.width * dilation.height - padding.height);
  out[2] = out[2] * stride.width + (tap % size.width * dilation.width - padding.width);
  return out;
}

TSCHED_API Sizes Window::period() const { return stride == 1 ? Sizes{} : Sizes{1, stride.height, stride.width, 1}; }

TSCHED_API std::optional<Window::Cover> Window::over(Coordinates in, const Index& tap) const {
  const Index row = in[1] + padding.height - tap / size.width * dilation.height;
  const Index column = in[2] + padding.width - tap % size.width * dilation.width;
  if ((row % stride.height).bounds().low > 0 || (column % stride.width).bounds().low > 0) return std::nullopt;
  in[1] = row / stride.height;
  in[2] = column / stride.width;
  return Cover{in, both((row % stride.height).within(1), (column % stride.width).within(1)), tap};
}

TSCHED_API std::vector<Window::Cover> Window::covering(const Cursor& at) const {
  const Coordinates& in = at.coordinates();
  const Index row = in[1] + padding.height;
  const Index column = in[2] + padding.width;
  std::vector<Cover> covers;
  for (int up = 0; up < overlap().height; ++up) {
    for (int left = 0; left < overlap().width; ++left) {
      const Index i = row % stride.height + up * stride.height;
      const Index j = column % stride.width + left * stride.width;
      if (i.bounds().low >= size.height || j.bounds().low >= size.width) continue;
      covers.push_back({{in[0], row / stride.height - up, column / stride.width - left, in[3]},
                        both(i.within(size.height), j.within(size.width)),
                        i * size.width + j});
    }
  }
  return covers;
}

}  // namespace tsched::detail

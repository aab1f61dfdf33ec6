#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tsched/graph/api.hpp"

namespace tsched {

/// A value for each axis of an image. One number stands for both.
struct Pair {
  int height = 0;
  int width = 0;

  constexpr Pair(int both) : height(both), width(both) {}
  constexpr Pair(int rows, int columns) : height(rows), width(columns) {}
  constexpr bool operator==(const Pair&) const = default;
};

/// A value for each axis of a volume. One number stands for all three.
struct Triple {
  int depth = 0;
  int height = 0;
  int width = 0;

  constexpr Triple(int all) : depth(all), height(all), width(all) {}
  constexpr Triple(int planes, int rows, int columns) : depth(planes), height(rows), width(columns) {}
  constexpr bool operator==(const Triple&) const = default;
};

namespace detail {

/// Places along an axis that a window slides over, padding included, are counted in an `int`.
inline constexpr double longest_slide = 0x1p30;

/// How a window moves along one axis.
struct Slide {
  int size = 1;
  int stride = 1;
  /// At both ends.
  int padding = 0;
  int dilation = 1;

  constexpr bool operator==(const Slide&) const = default;

  [[nodiscard]] constexpr bool is_valid() const { return size > 0 && stride > 0 && padding >= 0 && dilation > 0; }

  /// The position under one tap of one window. It may lie in the padding.
  [[nodiscard]] constexpr std::int64_t at(std::int64_t window, std::int64_t tap) const {
    return window * stride + tap * dilation - padding;
  }

  /// The least extent that has so many windows.
  [[nodiscard]] constexpr std::int64_t span(std::int64_t windows) const {
    return at(windows - 1, size - 1) + 1 - padding;
  }

  /// How many windows fit. Rounding up adds one that hangs over the end, if it starts in the image.
  [[nodiscard]] constexpr std::int64_t count(std::int64_t extent, bool rounds_up = false) const {
    if (!is_valid()) return 0;
    const std::int64_t windows = floor_div(extent - span(1) + (rounds_up ? stride - 1 : 0), stride) + 1;
    return rounds_up && at(windows - 1, 0) >= extent ? windows - 1 : windows;
  }
};

/// A window that slides over the two middle axes of an NHWC tensor.
struct Window {
  Pair size = 1;
  Pair stride = 1;
  /// At both ends of each axis.
  Pair padding = 0;
  Pair dilation = 1;

  constexpr bool operator==(const Window&) const = default;

  [[nodiscard]] static constexpr Window of(const Slide& down, const Slide& across) {
    return {{down.size, across.size},
            {down.stride, across.stride},
            {down.padding, across.padding},
            {down.dilation, across.dilation}};
  }

  /// Axis 1 or 2.
  [[nodiscard]] constexpr Slide along(int axis) const {
    return axis == 1 ? Slide{size.height, stride.height, padding.height, dilation.height}
                     : Slide{size.width, stride.width, padding.width, dilation.width};
  }

  [[nodiscard]] constexpr int taps() const { return size.height * size.width; }
  [[nodiscard]] constexpr bool is_valid() const { return along(1).is_valid() && along(2).is_valid(); }

  [[nodiscard]] constexpr std::int64_t count(int axis, std::int64_t extent, bool rounds_up = false) const {
    return along(axis).count(extent, rounds_up);
  }

  /// The input element under one tap of the window at `out`. It may lie in the padding.
  [[nodiscard]] TSCHED_API Coordinates under(Coordinates out, int tap) const;

  /// Which windows cover an input element repeats with the stride.
  [[nodiscard]] TSCHED_API Sizes period() const;

  struct Cover;

  /// The window that has the given tap on an input element, unless it is certain that there is none.
  [[nodiscard]] TSCHED_API std::optional<Cover> over(Coordinates in, const Index& tap) const;

  /// The most windows on one element. Only for windows without dilation, like `covering`.
  [[nodiscard]] constexpr Pair overlap() const {
    return {static_cast<int>(ceil_div(size.height, stride.height)),
            static_cast<int>(ceil_div(size.width, stride.width))};
  }

  /// Every window on an input element. With a stride, these are fewer than the taps.
  [[nodiscard]] TSCHED_API std::vector<Cover> covering(const Cursor& at) const;
};

template <StaticShape S, Window W, StaticExtent Channels, bool RoundsUp = false>
struct WindowedShape {
  static_assert(S::rank == 4 && At<S, 1>::fixed && At<S, 2>::fixed,
                "an image must be [batch, height, width, channels], with a constant height and width");
  static_assert(W.is_valid(), "a window's size, stride and dilation must be positive, and its padding not negative");
  static constexpr std::int64_t height = W.count(1, fixed_value<At<S, 1>>, RoundsUp);
  static constexpr std::int64_t width = W.count(2, fixed_value<At<S, 2>>, RoundsUp);
  static_assert(!W.is_valid() || (height > 0 && width > 0), "the window is larger than the padded image");
  using type = Extents<At<S, 0>, FixedOrOne<height>, FixedOrOne<width>, Channels>;
};

}  // namespace detail

}  // namespace tsched

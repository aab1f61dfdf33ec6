#pragma once

#include <concepts>
#include <type_traits>

#include "tsched/ops/api/conv/window.hpp"

namespace tsched {

/// Padding that keeps an image's size at stride 1, if the filter's size is odd.
inline constexpr int same_padding = -1;

namespace detail {

/// A value for each of one, two or three axes.
template <class T>
concept PerAxis = std::same_as<T, int> || std::same_as<T, Pair> || std::same_as<T, Triple>;

/// In place of a layer's `bias` option: an op takes its bias as an operand.
struct BiasIsAnOperand {};

template <bool OfLayer>
using BiasOption = std::conditional_t<OfLayer, bool, BiasIsAnOperand>;

template <PerAxis T, bool OfLayer = false>
struct ConvOptionsFor {
  T stride = 1;
  T padding = same_padding;
  T dilation = 1;
  int groups = 1;
  BiasOption<OfLayer> bias{};
};

template <PerAxis T, bool OfLayer = false>
struct ConvTransposeOptionsFor {
  T stride = 1;
  /// Taken off both ends of the result.
  T padding = same_padding;
  /// Added to the far end of the result. It must be less than the stride or the dilation.
  T output_padding = 0;
  T dilation = 1;
  int groups = 1;
  BiasOption<OfLayer> bias{};
};

}  // namespace detail

using Conv1dOptions = detail::ConvOptionsFor<int>;
using Conv2dOptions = detail::ConvOptionsFor<Pair>;
using Conv3dOptions = detail::ConvOptionsFor<Triple>;
using ConvTranspose1dOptions = detail::ConvTransposeOptionsFor<int>;
using ConvTranspose2dOptions = detail::ConvTransposeOptionsFor<Pair>;
using ConvTranspose3dOptions = detail::ConvTransposeOptionsFor<Triple>;

}  // namespace tsched

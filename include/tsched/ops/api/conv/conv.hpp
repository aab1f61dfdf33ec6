#pragma once

// Channels come last. A filter is [out, its size along each axis, in / groups], and that of a transposed convolution
// [in, its size along each axis, out / groups]. Where the operands are Values, the bias may be empty.

#include "tsched/ops/api/conv/form.hpp"

namespace tsched {

TSCHED_API Value conv1d(Value x, Value filter, Value bias, const Conv1dOptions& options = {},
                        Site site = Site::current());

TSCHED_API Value conv2d(Value x, Value filter, Value bias, const Conv2dOptions& options = {},
                        Site site = Site::current());

TSCHED_API Value conv3d(Value x, Value filter, Value bias, const Conv3dOptions& options = {},
                        Site site = Site::current());

TSCHED_API Value conv_transpose1d(Value x, Value filter, Value bias, const ConvTranspose1dOptions& options = {},
                                  Site site = Site::current());

TSCHED_API Value conv_transpose2d(Value x, Value filter, Value bias, const ConvTranspose2dOptions& options = {},
                                  Site site = Site::current());

TSCHED_API Value conv_transpose3d(Value x, Value filter, Value bias, const ConvTranspose3dOptions& options = {},
                                  Site site = Site::current());

/// x is [batch, length, channels].
template <Conv1dOptions Options = Conv1dOptions{}, Element T, StaticShape S, Element U, StaticShape W,
          detail::OptionalBias Bias = detail::NoBias>
auto conv1d(const Tensor<T, S>& x, const Tensor<U, W>& filter, const Bias& bias = {}, Site site = Site::current()) {
  return typename detail::Convolved<Options, T, S, U, W, Bias>::type(conv1d(Value(x), filter, bias, Options, site));
}

/// x is [batch, height, width, channels].
template <Conv2dOptions Options = Conv2dOptions{}, Element T, StaticShape S, Element U, StaticShape W,
          detail::OptionalBias Bias = detail::NoBias>
auto conv2d(const Tensor<T, S>& x, const Tensor<U, W>& filter, const Bias& bias = {}, Site site = Site::current()) {
  return typename detail::Convolved<Options, T, S, U, W, Bias>::type(conv2d(Value(x), filter, bias, Options, site));
}

/// x is [batch, depth, height, width, channels].
template <Conv3dOptions Options = Conv3dOptions{}, Element T, StaticShape S, Element U, StaticShape W,
          detail::OptionalBias Bias = detail::NoBias>
auto conv3d(const Tensor<T, S>& x, const Tensor<U, W>& filter, const Bias& bias = {}, Site site = Site::current()) {
  return typename detail::Convolved<Options, T, S, U, W, Bias>::type(conv3d(Value(x), filter, bias, Options, site));
}

// Each is the data gradient of the convolution that has the same filter and options.

template <ConvTranspose1dOptions Options = ConvTranspose1dOptions{}, Element T, StaticShape S, Element U, StaticShape W,
          detail::OptionalBias Bias = detail::NoBias>
auto conv_transpose1d(const Tensor<T, S>& x, const Tensor<U, W>& filter, const Bias& bias = {},
                      Site site = Site::current()) {
  return typename detail::Convolved<Options, T, S, U, W, Bias>::type(
      conv_transpose1d(Value(x), filter, bias, Options, site));
}

template <ConvTranspose2dOptions Options = ConvTranspose2dOptions{}, Element T, StaticShape S, Element U, StaticShape W,
          detail::OptionalBias Bias = detail::NoBias>
auto conv_transpose2d(const Tensor<T, S>& x, const Tensor<U, W>& filter, const Bias& bias = {},
                      Site site = Site::current()) {
  return typename detail::Convolved<Options, T, S, U, W, Bias>::type(
      conv_transpose2d(Value(x), filter, bias, Options, site));
}

template <ConvTranspose3dOptions Options = ConvTranspose3dOptions{}, Element T, StaticShape S, Element U, StaticShape W,
          detail::OptionalBias Bias = detail::NoBias>
auto conv_transpose3d(const Tensor<T, S>& x, const Tensor<U, W>& filter, const Bias& bias = {},
                      Site site = Site::current()) {
  return typename detail::Convolved<Options, T, S, U, W, Bias>::type(
      conv_transpose3d(Value(x), filter, bias, Options, site));
}

}  // namespace tsched

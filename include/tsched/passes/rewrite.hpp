#pragma once

// Rewrites run before autodiff, so each is written once and its gradient follows.

#include <optional>

#include "tsched/ops/conv.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/passes/rules.hpp"

namespace tsched {
namespace detail {

/// Tensor cores read 16 bytes of channels at a time.
inline constexpr int channel_multiple = 8;

/// Moves each block of `step` by `step` pixels into the channels of one. The result has `blocks` of them.
[[nodiscard]] inline Value space_to_depth(Value x, Pair step, Pair before, Pair blocks) {
  const auto fit = [&](int axis, int zeros, std::int64_t length) {
    const std::int64_t missing = length - zeros - x.shape()[axis].value();
    x = slice(pad(x, axis, zeros, std::max<std::int64_t>(missing, 0)), axis, 0, length);
  };
  fit(1, before.height, std::int64_t{blocks.height} * step.height);
  fit(2, before.width, std::int64_t{blocks.width} * step.width);
  const Extent count = x.shape()[0];
  const Extent run = x.shape()[3] * step.width;
  x = transpose(reshape(x, {count, blocks.height, step.height, blocks.width, run}), {0, 1, 3, 2, 4});
  return reshape(x, {count, blocks.height, blocks.width, run * step.height});
}

/// A strided convolution of few channels is an unstrided one of more, which keeps tensor cores busy.
[[nodiscard]] inline std::optional<Values> unstride_convolution(const op::Conv2d& op, const Call& call) {
  const Window& window = op.conv.window;
  const Pair step = window.stride;
  if (op.conv.groups != 1 || step == 1 || window.dilation != 1 || window.size.height < step.height ||
      window.size.width < step.width || call.inputs[0].shape()[3].value() >= channel_multiple) {
    return std::nullopt;
  }
  const Sizes out = call.results[0].sizes();
  const Pair size = window.overlap();
  Values inputs = call.inputs;
  inputs[0] = space_to_depth(inputs[0], step, window.padding,
                             {static_cast<int>(out[1]) + size.height - 1, static_cast<int>(out[2]) + size.width - 1});
  inputs[1] = space_to_depth(inputs[1], step, 0, size);
  return Values{emit(op::Conv2d{{Window{size}}}, inputs, call.results[0])};
}

[[nodiscard]] inline std::optional<Values> pad_channels(const op::Conv2d& op, const Call& call) {
  const std::int64_t channels = call.inputs[0].shape()[3].value();
  const std::int64_t missing = round_up(channels, channel_multiple) - channels;
  if (op.conv.groups != 1 || call.results[0].dtype == DType::f32 || missing == 0) return std::nullopt;
  Values inputs = call.inputs;
  for (const int operand : {0, 1}) inputs[operand] = pad(inputs[operand], 3, 0, missing);
  return Values{emit(op, inputs, call.results[0])};
}

/// Also decomposes ops that have no gradient of their own, so that autodiff can go through their parts.
[[nodiscard]] inline Graph rewrite(Graph graph, const Rules& rules, Matches& matches) {
  return apply_rules(std::move(graph), rules, [](const Op& op) { return !op.is_differentiable(); }, matches);
}

}  // namespace detail

[[nodiscard]] inline Rules standard_rewrites() {
  Rules rules;
  rules.add<op::Conv2d>("pad channels", &detail::pad_channels);
  rules.add<op::Conv2d>("space to depth", &detail::unstride_convolution);
  return rules;
}

}  // namespace tsched

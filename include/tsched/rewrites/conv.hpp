#pragma once

#include <bit>
#include <optional>

#include "tsched/ops/api/gradient.hpp"
#include "tsched/ops/conv/depthwise.hpp"
#include "tsched/ops/conv/statistics.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched::detail {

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

/// The same for the output's channels, which both gradients read.
[[nodiscard]] inline std::optional<Values> pad_outputs(const op::Conv2d& op, const Call& call) {
  TensorType padded = call.results[0];
  const std::int64_t channels = padded.shape[3].value();
  padded.shape[3] = round_up(channels, channel_multiple);
  // With few pixels, the copies cost more than they save. A first layer is left to `pack_pixels`.
  constexpr std::int64_t least_pixels = 1024;
  if (op.conv.groups != 1 || padded.dtype == DType::f32 || padded == call.results[0] ||
      call.results[0].elements() < least_pixels * channels ||
      call.inputs[0].shape()[3].value() % channel_multiple != 0) {
    return std::nullopt;
  }
  const Value filter = pad(call.inputs[1], 0, 0, padded.shape[3].value() - channels);
  const Value y = slice(emit(op, {call.inputs[0], filter}, padded), 3, 0, channels);
  return Values{call.inputs.size() == 3 ? y + call.inputs[2] : y};
}

/// cuDNN's fast kernels for narrow groups take 4, 8, 16 or 32 channels in each.
[[nodiscard]] inline std::optional<Values> pad_groups(const op::Conv2d& op, const Call& call) {
  const std::int64_t groups = op.conv.groups;
  const Sizes filter = call.inputs[1].type().sizes();
  const std::int64_t width = filter[3];
  const auto padded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(width));
  if (groups == 1 || !is_half(call.results[0].dtype) || filter[0] != groups * width || width == padded || padded > 32)
    return std::nullopt;
  const auto with_channels = [](Dims image, const Dims& channels) {
    image.pop_back();
    image.insert(image.end(), channels.begin(), channels.end());
    return image;
  };
  const Dims in = call.inputs[0].shape();
  const Dims out = call.results[0].shape;
  // Saving the padded images for backward would take more memory than the model itself asks for.
  const Value x = tag(pad(reshape(call.inputs[0], with_channels(in, {groups, width})), 4, 0, padded - width),
                      Policy::prefer_recompute);
  Value w = reshape(call.inputs[1], {groups, width, filter[1], filter[2], width});
  for (const int axis : {1, 4}) w = pad(w, axis, 0, padded - width);
  const Values operands{reshape(x, with_channels(in, {groups * padded})),
                        reshape(w, {groups * padded, filter[1], filter[2], padded})};
  const Value wide = emit(op, operands, {x.dtype(), with_channels(out, {groups * padded})});
  const Value y = reshape(slice(reshape(wide, with_channels(out, {groups, padded})), 4, 0, width), out);
  return Values{call.inputs.size() == 3 ? y + call.inputs[2] : y};
}

/// Space to depth alone leaves a first layer too thin for tensor cores. Computing several neighbouring pixels as the
/// channels of one, from shifted copies of the filter, multiplies the stride, and so the depth that it can gather.
[[nodiscard]] inline std::optional<Values> pack_pixels(const op::Conv2d& op, const Call& call) {
  constexpr std::int64_t most_depth = 64;
  const Window& window = op.conv.window;
  const Sizes out = call.results[0].sizes();
  const std::int64_t channels = call.inputs[0].shape()[3].value();
  if (op.conv.groups != 1 || window.dilation != 1 || channels >= channel_multiple ||
      call.results[0].dtype == DType::f32 || window.size.height < window.stride.height ||
      window.size.width < window.stride.width) {
    return std::nullopt;
  }
  int pixels = 1;
  while (pixels < 8 && out[2] % (2 * pixels) == 0 &&
         channels * window.stride.height * window.stride.width * 2 * pixels <= most_depth)
    pixels *= 2;
  if (pixels == 1) return std::nullopt;

  const int step = window.stride.width;
  Values shifted;
  for (int i = 0; i < pixels; ++i) shifted.push_back(pad(call.inputs[1], 2, i * step, (pixels - 1 - i) * step));
  const Window wide{{window.size.height, window.size.width + (pixels - 1) * step},
                    {window.stride.height, pixels * step},
                    window.padding};
  const Call packed{call.graph,
                    {call.inputs[0], concat(shifted, 0)},
                    {{call.results[0].dtype, {out[0], out[1], out[2] / pixels, out[3] * pixels}}}};
  const Value y = reshape(unstride_convolution(op::Conv2d{{wide}}, packed)->at(0), call.results[0].shape);
  return Values{call.inputs.size() == 3 ? y + call.inputs[2] : y};
}

/// A transposed convolution whose windows tile its output is a matrix product, which gives a block of pixels for each
/// of the input's. The kernel that adds the bias puts them in their places.
[[nodiscard]] inline std::optional<Values> depth_to_space(const op::ConvTranspose2d& op, const Call& call) {
  const Window& window = op.conv.window;
  const Sizes in = call.inputs[0].type().sizes();
  const Sizes out = call.results[0].sizes();
  if (call.inputs.size() != 3 || op.conv.groups != 1 || window.size != window.stride || window.padding != 0 ||
      window.dilation != 1 || out[1] != in[1] * window.size.height || out[2] != in[2] * window.size.width) {
    return std::nullopt;
  }
  const std::int64_t run = window.size.width * out[3];
  const Value blocks = matmul(call.inputs[0], reshape(call.inputs[1], {in[3], window.size.height * run}));
  const Value rows = transpose(reshape(blocks, {in[0], in[1], in[2], window.size.height, run}), {0, 1, 3, 2, 4});
  return Values{reshape(rows, call.results[0].shape) + call.inputs[2]};
}

/// Several filters for each channel are one filter for each of its copies, which no kernel needs to store.
[[nodiscard]] inline std::optional<Values> repeat_channels(const op::Conv2d& op, const Call& call) {
  Convolution conv = op.conv;
  conv.groups = static_cast<int>(call.results[0].shape[3].value());
  Values inputs = call.inputs;
  if (op.conv.groups == 1 || op.conv.groups == conv.groups ||
      !is_depthwise_stencil(conv, inputs[0].type(), inputs[1].type())) {
    return std::nullopt;
  }
  const Dims in = inputs[0].shape();
  const Value copies = broadcast(reshape(inputs[0], {in[0], in[1], in[2], in[3], 1}),
                                 {in[0], in[1], in[2], in[3], conv.groups / op.conv.groups});
  inputs[0] = reshape(copies, {in[0], in[1], in[2], conv.groups});
  return Values{emit(op::Conv2d{conv}, inputs, call.results[0])};
}

struct SubsampleGrad {
  static constexpr std::string_view name = "subsample gradient";
  Window window;

  bool operator==(const SubsampleGrad&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    return gradient_at_tap(window, at.index(0), at.coordinates(), at).value_or(at.constant(0, DType::f32));
  }
};

/// The first pixel of each window.
struct Subsample {
  static constexpr std::string_view name = "subsample";
  Window window;

  bool operator==(const Subsample&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const { return at.load(0, window.under(at.coordinates(), 0)); }
  [[nodiscard]] Values gradient(const Backward& b) const {
    return {emit(SubsampleGrad{window}, {b.grad()}, b.input().type())};
  }
};

/// A strided 1x1 convolution reads few of its input's pixels. Picking them first makes it a matrix product, and lets
/// the kernel that reads its data gradient supply the zeros between them.
[[nodiscard]] inline std::optional<Values> subsample_first(const op::Conv2d& op, const Call& call) {
  const Window& window = op.conv.window;
  const Sizes in = call.inputs[0].type().sizes();
  if (window.size != 1 || window.stride == 1 || window.padding != 0 || op.conv.groups != 1) return std::nullopt;
  Values inputs = call.inputs;
  inputs[0] = emit(Subsample{window}, {inputs[0]},
                   {inputs[0].dtype(), {in[0], call.results[0].shape[1], call.results[0].shape[2], in[3]}});
  return Values{emit(op::Conv2d{}, inputs, call.results[0])};
}

/// Takes the batch statistics of a widening 1x1 convolution from its narrower input: see ConvNorm. The covariance is a
/// difference of f32 moments, which is precise enough only for 16-bit tensors.
[[nodiscard]] inline std::optional<Values> statistics_from_input(const op::BatchNorm& op, const Call& call) {
  // It saves four passes over the output, and adds five over the input and small kernels worth this much traffic.
  constexpr std::int64_t overhead_bytes = 48_MiB;
  const Node conv = producer_of(call.inputs[0]);
  if (!conv.op.same_as(op::Conv2d{}) || conv.inputs.size() != 2 || conv.origin.policy != Policy::automatic ||
      call.results[0].dtype == DType::f32) {
    return std::nullopt;
  }
  GraphData& data = data_of(call.graph);
  const Values operands = data.values(conv.inputs);
  // It also adds two 16-bit products of the input by a square, and one of the filter in f32.
  const std::int64_t inputs = operands[0].shape()[3].value();
  const std::int64_t product_bytes = inputs * (operands[0].type().elements() / 60 + operands[1].type().elements() / 8);
  if (4 * call.results[0].bytes() - 5 * operands[0].type().bytes() < overhead_bytes + product_bytes)
    return std::nullopt;
  return conv_norm(op, operands[0], operands[1], call);
}

}  // namespace tsched::detail

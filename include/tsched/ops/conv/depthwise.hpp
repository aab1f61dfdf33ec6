#pragma once

// A convolution with one filter per channel does little arithmetic for each byte, so it is written as a stencil, which
// fuses with the norms on either side. Both gradients run over the input's elements and read the same taps of the
// output's gradient, so they share a kernel.

#include <optional>
#include <string_view>

#include "tsched/ops/api/conv/conv.hpp"
#include "tsched/ops/conv/window.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/ops/norm/moments.hpp"

namespace tsched::detail {

/// The filter as [taps, channels], so that a block reads its channels' weights together.
[[nodiscard]] inline Value taps_first(Value filter) {
  const Dims w = filter.shape();
  return transpose(reshape(filter, {w[0], w[1] * w[2]}), {1, 0});
}

struct Depthwise {
  static constexpr std::string_view name = "depthwise conv2d";
  Window window;

  bool operator==(const Depthwise&) const = default;
  [[nodiscard]] int taps() const { return window.taps(); }
  [[nodiscard]] Sizes stencil_step() const { return {window.stride.height, window.stride.width}; }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    Scalar total = at.constant(0, DType::f32);
    for (int tap = 0; tap < taps(); ++tap) {
      const Scalar x = at.load_or(0, window.under(at.coordinates(), tap), 0, {});
      total = fma(x, at.load(1, {at.index(tap), at.coordinates()[3]}), total);
    }
    return total;
  }
};

/// For an input element, the gradient of the output that read it through one tap. Nothing if no output can have.
[[nodiscard]] inline std::optional<Scalar> gradient_at_tap(const Window& window, const Index& tap,
                                                           const Coordinates& element, const Cursor& at) {
  const std::optional<Window::Cover> cover = window.over(element, tap);
  return cover ? std::optional(at.load_or(0, cover->window, 0, cover->covers)) : std::nullopt;
}

/// (output gradient, input) to what each input element adds to each tap's gradient, with the taps first.
struct DepthwiseWeightTerms {
  static constexpr std::string_view name = "depthwise conv2d weight gradient";
  Window window;

  bool operator==(const DepthwiseWeightTerms&) const = default;
  [[nodiscard]] Sizes period() const { return window.period(); }
  [[nodiscard]] static Sizes stencil_step() { return {1, 1}; }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    const Coordinates element(at.coordinates().begin() + 1, at.coordinates().end());
    const std::optional<Scalar> grad = gradient_at_tap(window, at.coordinates()[0], element, at);
    return grad ? *grad * at.load(1, element) : at.constant(0, DType::f32);
  }
};

struct DepthwiseDataGrad {
  static constexpr std::string_view name = "depthwise conv2d data gradient";
  Window window;

  bool operator==(const DepthwiseDataGrad&) const = default;
  [[nodiscard]] int taps() const { return window.taps(); }
  [[nodiscard]] Sizes period() const { return window.period(); }
  [[nodiscard]] static Sizes stencil_step() { return {1, 1}; }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    Scalar total = at.constant(0, DType::f32);
    for (int tap = 0; tap < taps(); ++tap) {
      const std::optional<Scalar> grad = gradient_at_tap(window, at.index(tap), at.coordinates(), at);
      if (grad) total = fma(*grad, at.load(1, {at.index(tap), at.coordinates()[3]}), total);
    }
    return total;
  }
};

/// (input, filter) to a typical element of each channel of their convolution: that of an image of typical elements.
/// Sampling the result itself would take three whole windows, before a kernel could start on its sums.
struct DepthwisePivot {
  static constexpr std::string_view name = "pivot";

  static Scalar element(const Cursor& at) {
    Scalar gain = at.constant(0, DType::f32);
    for (std::int64_t tap = 0; tap < at.input(1).sizes()[0]; ++tap)
      gain = gain + at.load(1, {at.index(tap), at.coordinates()[3]});
    return gain * Pivot{{0, 1, 2}}.element(at);
  }
};

/// That pivot may be several deviations from the mean, which costs f32 sums no digit that a 16-bit result has.
[[nodiscard]] inline std::optional<Values> depthwise_pivot(const Pivot& op, const Call& call) {
  const Node conv = producer_of(call.inputs[0]);
  if (conv.op.as<Depthwise>() == nullptr || op.axes != Axes{0, 1, 2} || !is_half(call.inputs[0].dtype()))
    return std::nullopt;
  return Values{emit(DepthwisePivot{}, data_of(call.graph).values(conv.inputs), call.results[0])};
}

/// A thread's registers bound the taps and the strides, and a block's shared memory the window's area. An image of one
/// window has nothing to share.
[[nodiscard]] inline bool is_depthwise_stencil(const Convolution& conv, const TensorType& image,
                                               const TensorType& filter) {
  const Window& window = conv.window;
  const auto span = [&](int axis) { return window.along(axis).span(1) + 2 * window.along(axis).padding; };
  const auto is_one_window = [&](int axis) {
    const std::int64_t extent = image.shape[axis].value();
    return window.count(axis, extent) == 1 || extent <= window.along(axis).stride;
  };
  return conv.groups > 1 && filter.shape[0] == conv.groups && filter.shape[3] == 1 && window.taps() <= 13 * 13 &&
         std::int64_t{window.stride.height} * window.stride.width <= 4 && span(1) * span(2) <= 1024 &&
         !(is_one_window(1) && is_one_window(2));
}

[[nodiscard]] inline std::optional<Values> depthwise_forward(const op::Conv2d& op, const Call& call) {
  if (call.inputs.size() != 2 || !is_depthwise_stencil(op.conv, call.inputs[0].type(), call.inputs[1].type()))
    return std::nullopt;
  return Values{emit(Depthwise{op.conv.window}, {call.inputs[0], taps_first(call.inputs[1])}, call.results[0])};
}

[[nodiscard]] inline std::optional<Values> depthwise_data_grad(const op::Conv2dDataGrad& op, const Call& call) {
  if (!is_depthwise_stencil(op.conv, call.results[0], call.inputs[1].type())) return std::nullopt;
  return Values{emit(DepthwiseDataGrad{op.conv.window}, {call.inputs[0], taps_first(call.inputs[1])}, call.results[0])};
}

[[nodiscard]] inline std::optional<Values> depthwise_weight_grad(const op::Conv2dWeightGrad& op, const Call& call) {
  const TensorType& filter = call.results[0];
  if (!is_depthwise_stencil(op.conv, call.inputs[1].type(), filter)) return std::nullopt;
  Dims shape = call.inputs[1].shape();
  shape.insert(shape.begin(), op.conv.window.taps());
  const Value terms = emit(DepthwiseWeightTerms{op.conv.window}, call.inputs, {DType::f32, shape});
  const Axes pixels{1, 2, 3};
  const Value sums = emit(Sum{{Opcode::reduce_sum, pixels}}, {terms}, reduced_type({filter.dtype, shape}, pixels));
  return Values{reshape(transpose(reshape(sums, {shape.front(), shape.back()}), {1, 0}), filter.shape)};
}

}  // namespace tsched::detail

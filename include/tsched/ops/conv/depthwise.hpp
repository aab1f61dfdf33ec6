#pragma once

// A convolution with one filter per channel is bound by memory, so written as a formula it gains from fusing with the
// batch norms on either side. Both gradients run over the input's elements and read the same taps, so they fuse too.

#include <optional>
#include <string_view>

#include "tsched/ops/api/conv/conv.hpp"
#include "tsched/ops/conv/window.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched::detail {

/// The filter as [taps, channels], so that a thread reads its channels' weights as one vector.
[[nodiscard]] inline Value taps_first(Value filter) {
  const Dims w = filter.shape();
  return transpose(reshape(filter, {w[0], w[1] * w[2]}), {1, 0});
}

struct Depthwise {
  static constexpr std::string_view name = "depthwise conv2d";
  Window window;

  bool operator==(const Depthwise&) const = default;
  [[nodiscard]] int taps() const { return window.taps(); }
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
[[nodiscard]] inline std::optional<Scalar> gradient_at_tap(const Window& window, int tap, const Cursor& at) {
  const std::optional<Window::Cover> cover = window.over(at, tap);
  return cover ? std::optional(at.load_or(0, cover->window, 0, cover->covers)) : std::nullopt;
}

/// (output gradient, input) to what each input element adds to one tap's gradient.
struct DepthwiseWeightTerm {
  static constexpr std::string_view name = "depthwise conv2d weight gradient";
  Window window;
  int tap = 0;

  bool operator==(const DepthwiseWeightTerm&) const = default;
  [[nodiscard]] Sizes period() const { return window.period(); }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    const std::optional<Scalar> grad = gradient_at_tap(window, tap, at);
    return grad ? *grad * at.load(1, at.coordinates()) : at.constant(0, DType::f32);
  }
};

struct DepthwiseDataGrad {
  static constexpr std::string_view name = "depthwise conv2d data gradient";
  Window window;

  bool operator==(const DepthwiseDataGrad&) const = default;
  [[nodiscard]] int taps() const { return window.taps(); }
  [[nodiscard]] Sizes period() const { return window.period(); }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    Scalar total = at.constant(0, DType::f32);
    for (int tap = 0; tap < taps(); ++tap) {
      const std::optional<Scalar> grad = gradient_at_tap(window, tap, at);
      if (grad) total = fma(*grad, at.load(1, {at.index(tap), at.coordinates()[3]}), total);
    }
    return total;
  }
};

/// Larger filters would need more accumulators than a thread has registers.
[[nodiscard]] inline bool is_small_depthwise(const Convolution& conv, const TensorType& filter) {
  return conv.groups > 1 && filter.shape[0] == conv.groups && filter.shape[3] == 1 && conv.window.taps() <= 9;
}

[[nodiscard]] inline std::optional<Values> depthwise_forward(const op::Conv2d& op, const Call& call) {
  if (call.inputs.size() != 2 || !is_small_depthwise(op.conv, call.inputs[1].type())) return std::nullopt;
  return Values{emit(Depthwise{op.conv.window}, {call.inputs[0], taps_first(call.inputs[1])}, call.results[0])};
}

[[nodiscard]] inline std::optional<Values> depthwise_data_grad(const op::Conv2dDataGrad& op, const Call& call) {
  if (!is_small_depthwise(op.conv, call.inputs[1].type())) return std::nullopt;
  return Values{emit(DepthwiseDataGrad{op.conv.window}, {call.inputs[0], taps_first(call.inputs[1])}, call.results[0])};
}

[[nodiscard]] inline std::optional<Values> depthwise_weight_grad(const op::Conv2dWeightGrad& op, const Call& call) {
  const TensorType& filter = call.results[0];
  if (!is_small_depthwise(op.conv, filter)) return std::nullopt;
  const Value x = call.inputs[1];
  Values taps;
  for (int tap = 0; tap < op.conv.window.taps(); ++tap) {
    const Value terms = emit(DepthwiseWeightTerm{op.conv.window, tap}, call.inputs, {DType::f32, x.shape()});
    taps.push_back(reshape(sum_keeping(terms, {0, 1, 2}), {filter.shape[0], 1}));
  }
  return Values{cast(reshape(concat(taps, 1), filter.shape), filter.dtype)};
}

}  // namespace tsched::detail

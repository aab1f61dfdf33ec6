#pragma once

// The ops behind every convolution. `N` counts the axes that a filter slides along: 2 or 3.

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/api/conv/options.hpp"

namespace tsched {
namespace detail {

/// What a convolution and its gradients have in common. Images are NHWC, and filters [out, height, width, in / groups].
/// In 3-D, both have a depth before the height.
struct Convolution {
  Window window;
  int groups = 1;
  /// It does nothing in 2-D, and only there.
  Slide depth{};

  bool operator==(const Convolution&) const = default;

  [[nodiscard]] bool is_3d() const { return depth != Slide{}; }
  [[nodiscard]] int taps() const { return depth.size * window.taps(); }
  [[nodiscard]] std::array<Slide, 3> slides() const { return {depth, window.along(1), window.along(2)}; }

  [[nodiscard]] TSCHED_API static double work(const TensorType& output, const TensorType& filter);
};

/// (output gradient, filter) to the input's gradient.
template <int N>
struct ConvDataGradOp {
  static constexpr std::string_view name = N == 2 ? "conv2d data gradient" : "conv3d data gradient";
  Convolution conv;

  bool operator==(const ConvDataGradOp&) const = default;
  static double flops(const std::vector<TensorType>& inputs, const TensorType& /*result*/) {
    return Convolution::work(inputs[0], inputs[1]);
  }
};

/// (output gradient, input) to the filter's gradient.
template <int N>
struct ConvWeightGradOp {
  static constexpr std::string_view name = N == 2 ? "conv2d weight gradient" : "conv3d weight gradient";
  Convolution conv;

  bool operator==(const ConvWeightGradOp&) const = default;
  static double flops(const std::vector<TensorType>& inputs, const TensorType& result) {
    return Convolution::work(inputs[0], result);
  }
};

/// (output gradient, input, filter) to those gradients that are wanted, in the order data, weight, bias.
/// A compilation's scheme splits it.
template <int N, bool Transposed>
struct ConvBackwardOp {
  static constexpr std::string_view name = Transposed
                                               ? (N == 2 ? "conv_transpose2d backward" : "conv_transpose3d backward")
                                               : (N == 2 ? "conv2d backward" : "conv3d backward");
  Convolution conv;
  bool data = true;
  bool weight = true;
  bool bias = false;

  bool operator==(const ConvBackwardOp&) const = default;
};

/// (input, filter) or (input, filter, bias). Transposed, it is the data gradient of `conv`.
template <int N, bool Transposed>
struct ConvOp {
  static constexpr std::string_view name =
      Transposed ? (N == 2 ? "conv_transpose2d" : "conv_transpose3d") : (N == 2 ? "conv2d" : "conv3d");
  Convolution conv;

  bool operator==(const ConvOp&) const = default;

  /// For rules. The padding is a number, never `same_padding`. A 1-D convolution is one of height 1.
  [[nodiscard]] Conv2dOptions options() const
    requires(N == 2 && !Transposed)
  {
    return {conv.window.stride, conv.window.padding, conv.window.dilation, conv.groups};
  }

  static double flops(const std::vector<TensorType>& inputs, const TensorType& result) {
    return Convolution::work(Transposed ? inputs[0] : result, inputs[1]);
  }

  /// The bias is added by whatever kernel reads the result.
  [[nodiscard]] std::optional<Values> decompose(const Call& call) const {
    const Values& in = call.inputs;
    if (in.size() == 3) return Values{emit(*this, {in[0], in[1]}, call.results[0]) + in[2]};
    if (Transposed) return Values{emit(ConvDataGradOp<N>{conv}, in, call.results[0])};
    return std::nullopt;
  }

  [[nodiscard]] Values gradient(const Backward& b) const {
    std::vector<TensorType> types;
    for (std::size_t i = 0; i < b.inputs.size(); ++i) {
      if (b.wanted[i]) types.push_back(b.input(i).type());
    }
    const ConvBackwardOp<N, Transposed> backward{conv, b.wanted[0], b.wanted[1], b.inputs.size() == 3 && b.wanted[2]};
    Values grads = emit_all(b.grad().graph(), backward, {b.grad(), b.input(0), b.input(1)}, types);
    for (std::size_t i = 0; i < b.inputs.size(); ++i) {
      if (!b.wanted[i]) grads.insert(grads.begin() + static_cast<std::ptrdiff_t>(i), Value{});
    }
    return grads;
  }
};

}  // namespace detail

namespace op {

using Conv2d = detail::ConvOp<2, false>;
using Conv2dBackward = detail::ConvBackwardOp<2, false>;
using Conv2dDataGrad = detail::ConvDataGradOp<2>;
using Conv2dWeightGrad = detail::ConvWeightGradOp<2>;

using Conv3d = detail::ConvOp<3, false>;
using ConvTranspose2d = detail::ConvOp<2, true>;
using ConvTranspose3d = detail::ConvOp<3, true>;

}  // namespace op

}  // namespace tsched

#pragma once

#include <string_view>
#include <vector>

#include "tsched/ops/arithmetic.hpp"
#include "tsched/ops/window.hpp"

namespace tsched {

/// Padding that keeps an image's size at stride 1, if the filter's size is odd.
inline constexpr Pair same_padding = -1;

struct ConvOptions {
  Pair stride = 1;
  Pair padding = same_padding;
  Pair dilation = 1;
  int groups = 1;
};

namespace detail {

[[nodiscard]] constexpr Window conv_window(const ConvOptions& options, Pair size) {
  const Pair half{options.dilation.height * (size.height - 1) / 2, options.dilation.width * (size.width - 1) / 2};
  return {size, options.stride, options.padding == same_padding ? half : options.padding, options.dilation};
}

/// What a convolution and its gradients have in common. Images are NHWC, and filters [out, height, width, in / groups].
struct Convolution {
  Window window;
  int groups = 1;

  bool operator==(const Convolution&) const = default;

  [[nodiscard]] static double work(const TensorType& output, const TensorType& filter) {
    const std::int64_t per_output = filter.elements() / filter.shape[0].value();
    return 2.0 * static_cast<double>(output.elements()) * static_cast<double>(per_output);
  }
};

}  // namespace detail

namespace op {

/// (output gradient, filter) to the input's gradient.
struct ConvDataGrad {
  static constexpr std::string_view name = "conv2d data gradient";
  detail::Convolution conv;

  bool operator==(const ConvDataGrad&) const = default;
  static double flops(const std::vector<TensorType>& inputs, const TensorType& /*result*/) {
    return detail::Convolution::work(inputs[0], inputs[1]);
  }
};

/// (output gradient, input) to the filter's gradient.
struct ConvWeightGrad {
  static constexpr std::string_view name = "conv2d weight gradient";
  detail::Convolution conv;

  bool operator==(const ConvWeightGrad&) const = default;
  static double flops(const std::vector<TensorType>& inputs, const TensorType& result) {
    return detail::Convolution::work(inputs[0], result);
  }
};

/// (output gradient, input, filter) to those gradients that are wanted, in the order data, weight, bias.
/// A compilation's scheme splits it.
struct ConvBackward {
  static constexpr std::string_view name = "conv2d backward";
  detail::Convolution conv;
  bool data = true;
  bool weight = true;
  bool bias = false;

  bool operator==(const ConvBackward&) const = default;
};

/// (input, filter) or (input, filter, bias).
struct Conv2d {
  static constexpr std::string_view name = "conv2d";
  detail::Convolution conv;

  bool operator==(const Conv2d&) const = default;

  static double flops(const std::vector<TensorType>& inputs, const TensorType& result) {
    return detail::Convolution::work(result, inputs[1]);
  }

  /// The bias is added by whatever kernel reads the result.
  [[nodiscard]] std::optional<Values> decompose(const Call& call) const {
    if (call.inputs.size() == 2) return std::nullopt;
    return Values{detail::emit(*this, {call.inputs[0], call.inputs[1]}, call.results[0]) + call.inputs[2]};
  }

  [[nodiscard]] Values gradient(const Backward& b) const {
    std::vector<TensorType> types;
    for (std::size_t i = 0; i < b.inputs.size(); ++i) {
      if (b.wanted[i]) types.push_back(b.input(i).type());
    }
    const ConvBackward backward{conv, b.wanted[0], b.wanted[1], b.inputs.size() == 3 && b.wanted[2]};
    Values grads = detail::data_of(b.grad().graph()).add(backward, {b.grad(), b.input(0), b.input(1)}, types, {});
    for (std::size_t i = 0; i < b.inputs.size(); ++i) {
      if (!b.wanted[i]) grads.insert(grads.begin() + static_cast<std::ptrdiff_t>(i), Value{});
    }
    return grads;
  }
};

}  // namespace op

/// An NHWC image with a filter of [out, height, width, in / groups]. The bias may be empty.
inline Value conv2d(Value x, Value filter, Value bias, const ConvOptions& options, Site site = Site::current()) {
  const Dims w = filter.shape();
  if (x.rank() != 4 || w.size() != 4 || !std::ranges::all_of(w, &Extent::is_constant) || options.groups < 1 ||
      x.shape()[3] != w[3] * options.groups || w[0].value() % options.groups != 0 || x.dtype() != filter.dtype()) {
    detail::reject("conv2d", x, site, "cannot convolve ", x.type(), " with ", filter.type(), " in ", options.groups,
                   " groups");
  }
  if (bias && bias.type() != TensorType{x.dtype(), {w[0]}}) {
    detail::reject("conv2d", x, site, "the bias ", bias.type(), " does not suit the filter ", filter.type());
  }
  const detail::Window window =
      detail::conv_window(options, {static_cast<int>(w[1].value()), static_cast<int>(w[2].value())});
  const TensorType result =
      detail::windowed_type("conv2d", detail::require_real("conv2d", x, site), window, w[0], false, site);
  return detail::emit(op::Conv2d{{window, options.groups}}, bias ? Values{x, filter, bias} : Values{x, filter}, result,
                      site);
}

namespace detail {

template <ConvOptions Options, Element T, StaticShape S, Element U, StaticShape W>
struct Convolved {
  static_assert(Real<T> && std::same_as<T, U>, "conv2d: the image and the filter must have the same real element type");
  static_assert(W::rank == 4, "conv2d: the filter must be [out, height, width, in / groups]");
  static_assert(Options.groups > 0 && fixed_value<At<W, 0>> % (Options.groups > 0 ? Options.groups : 1) == 0,
                "conv2d: the groups must divide the output channels");
  static_assert(At<S, 3>::fingerprint == At<W, 3>::fingerprint * Options.groups,
                "conv2d: the image's channels must equal the filter's input channels times the groups");
  static constexpr Window window = conv_window(Options, {fixed_value<At<W, 1>>, fixed_value<At<W, 2>>});
  using type = Tensor<T, typename WindowedShape<S, window, At<W, 0>>::type>;
};

}  // namespace detail

template <ConvOptions Options = ConvOptions{}, Element T, StaticShape S, Element U, StaticShape W>
auto conv2d(const Tensor<T, S>& x, const Tensor<U, W>& filter, Site site = Site::current()) {
  return typename detail::Convolved<Options, T, S, U, W>::type(conv2d(Value(x), filter, Value{}, Options, site));
}

template <ConvOptions Options = ConvOptions{}, Element T, StaticShape S, Element U, StaticShape W, Element V,
          StaticShape B>
auto conv2d(const Tensor<T, S>& x, const Tensor<U, W>& filter, const Tensor<V, B>& bias, Site site = Site::current()) {
  static_assert(std::same_as<T, V> && detail::same_shape<B, Extents<detail::At<W, 0>>>,
                "conv2d: the bias must have one element per output channel, of the image's type");
  return typename detail::Convolved<Options, T, S, U, W>::type(conv2d(Value(x), filter, bias, Options, site));
}

}  // namespace tsched

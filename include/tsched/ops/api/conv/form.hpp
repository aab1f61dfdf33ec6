#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>

#include "tsched/ops/api/conv/nodes.hpp"

namespace tsched::detail {

template <PerAxis T>
inline constexpr int axis_count = std::same_as<T, int>    ? 1
                                  : std::same_as<T, Pair> ? 2
                                                          : 3;

using AxisValues = std::array<int, 3>;
[[nodiscard]] constexpr AxisValues each_axis(int value) { return {value}; }
[[nodiscard]] constexpr AxisValues each_axis(Pair value) { return {value.height, value.width}; }
[[nodiscard]] constexpr AxisValues each_axis(Triple value) { return {value.depth, value.height, value.width}; }

/// The options of a convolution or of its layer.
template <class T>
concept ConvOptionsLike = PerAxis<decltype(T::stride)> && std::same_as<decltype(T::groups), int>;

/// The options of any convolution. Axis 0 is the first that the filter slides along.
struct ConvForm {
  int axes = 0;
  AxisValues stride{};
  AxisValues padding{};
  AxisValues dilation{};
  int groups = 1;
  bool transposed = false;
  AxisValues output_padding{};

  template <ConvOptionsLike Options>
  [[nodiscard]] static constexpr ConvForm of(const Options& options) {
    ConvForm form{axis_count<decltype(Options::stride)>, each_axis(options.stride), each_axis(options.padding),
                  each_axis(options.dilation), options.groups};
    if constexpr (requires { options.output_padding; }) {
      form.transposed = true;
      form.output_padding = each_axis(options.output_padding);
    }
    return form;
  }

  [[nodiscard]] TSCHED_API std::string name() const;

  [[nodiscard]] constexpr Slide slide(int axis, std::int64_t filter_extent) const {
    const auto size = static_cast<int>(filter_extent);
    const int half = dilation[axis] * (size - 1) / 2;
    return {size, stride[axis], padding[axis] == same_padding ? half : padding[axis], dilation[axis]};
  }

  [[nodiscard]] constexpr bool slides_are_valid() const {
    for (int axis = 0; axis < axes; ++axis) {
      if (!slide(axis, 1).is_valid()) return false;
    }
    return true;
  }

  [[nodiscard]] constexpr bool output_padding_is_valid() const {
    for (int axis = 0; axis < axes; ++axis) {
      const int extra = output_padding[axis];
      if (extra < 0 || extra >= std::max({stride[axis], dilation[axis], 1})) return false;
    }
    return true;
  }

  /// The result's extent, which is not positive if there is no result.
  [[nodiscard]] constexpr std::int64_t extent(int axis, std::int64_t input, std::int64_t filter_extent) const {
    const Slide along = slide(axis, filter_extent);
    return transposed ? along.span(input) + output_padding[axis] : along.count(input);
  }

  /// The longer of the padded image and the dilated filter, roughly and with no overflow.
  [[nodiscard]] TSCHED_API double span(int axis, std::int64_t input, std::int64_t filter_extent) const;

  // Transposed, a filter's first and last axes change roles.
  [[nodiscard]] constexpr std::int64_t inputs(std::int64_t first, std::int64_t last) const {
    return transposed ? first : last * groups;
  }
  [[nodiscard]] constexpr std::int64_t outputs(std::int64_t first, std::int64_t last) const {
    return transposed ? last * groups : first;
  }
};

/// The bias may be empty.
[[nodiscard]] TSCHED_API Value convolve(const ConvForm& form, Value x, Value filter, Value bias, Site site);

struct NoBias {
  operator Value() const { return {}; }
};

template <class B>
concept OptionalBias = TypedTensor<B> || std::same_as<B, NoBias>;

template <OptionalBias B, Element T, StaticShape S>
[[nodiscard]] constexpr bool suits_as_bias() {
  if constexpr (TypedTensor<B>) {
    return std::same_as<typename B::element_type, T> && same_shape<typename B::shape_type, S>;
  } else {
    return true;
  }
}

template <auto Options, Element T, StaticShape S, Element U, StaticShape W, OptionalBias Bias = NoBias>
  requires ConvOptionsLike<std::remove_cvref_t<decltype(Options)>>
struct Convolved {
  static constexpr ConvForm form = ConvForm::of(Options);
  static constexpr std::int64_t first = fixed_value<At<W, 0>>;
  static constexpr std::int64_t last = fixed_value<At<W, -1>>;
  static constexpr std::int64_t outputs = form.outputs(first, last);

  /// Of axis I of the result, if the filter slides along it.
  template <int I>
  static constexpr std::int64_t extent =
      I<1 || I> form.axes ? 1 : form.extent(I - 1, fixed_value<At<S, I>>, fixed_value<At<W, I>>);
  template <StaticShape Of>
  static constexpr bool is_constant_within =
      At<Of, 1>::fixed && (form.axes < 2 || At<Of, 2>::fixed) && (form.axes < 3 || At<Of, 3>::fixed);

  static_assert(Real<T> && std::same_as<T, U>,
                "convolution: the image and the filter must have the same real element type");
  static_assert(S::rank == form.axes + 2 && is_constant_within<S>,
                "convolution: the image must be [batch, a constant extent for each dimension, channels]");
  static_assert(W::rank == form.axes + 2 && is_constant_within<W> && At<W, 0>::fixed && At<W, -1>::fixed,
                "convolution: the filter must be [out, a size for each dimension, in / groups], all constant; "
                "transposed, in and out change places");
  static_assert(form.groups > 0 && first % (form.groups > 0 ? form.groups : 1) == 0,
                "convolution: the groups must divide the output channels and the input channels");
  static_assert(At<S, -1>::fixed && fixed_value<At<S, -1>> == form.inputs(first, last),
                "convolution: the image's channels must equal the filter's last extent times the groups; "
                "transposed, its first extent");
  static_assert(suits_as_bias<Bias, T, Extents<FixedOrOne<outputs>>>(),
                "convolution: the bias must have one element per output channel, of the image's type");
  static_assert(form.slides_are_valid(), "convolution: stride and dilation must be positive, and padding not negative");
  static_assert(form.output_padding_is_valid(),
                "convolution: the output padding must be less than the stride or the dilation, and not negative");
  static constexpr bool has_result = !form.slides_are_valid() || (extent<1> > 0 && extent<2> > 0 && extent<3> > 0);
  static_assert(has_result || form.transposed, "convolution: the window is larger than the padded image");
  static_assert(has_result || !form.transposed, "convolution: the padding leaves nothing of the result");

  struct Result {
    template <int I>
    using Axis = std::conditional_t<I == 0, At<S, 0>, FixedOrOne<(I <= form.axes ? extent<I> : outputs)>>;
  };
  using type = Tensor<T, ShapeFrom<Result, form.axes + 2>>;
};

}  // namespace tsched::detail

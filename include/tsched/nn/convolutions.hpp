#pragma once

// Unlike PyTorch's, these layers pad to keep the size and have no bias unless asked, as suits a batch norm after them.

#include <cstdint>
#include <string>
#include <type_traits>

#include "tsched/nn/layers.hpp"
#include "tsched/ops/api/conv/conv.hpp"

namespace tsched {
namespace detail {

/// The shape of a layer's filter, for an input of shape S.
template <int Channels, auto Size, auto Options, StaticShape S>
  requires PerAxis<std::remove_cvref_t<decltype(Size)>> && ConvOptionsLike<std::remove_cvref_t<decltype(Options)>>
struct LayerFilter {
  static constexpr ConvForm form = ConvForm::of(Options);
  static constexpr AxisValues sizes = each_axis(Size);
  static constexpr std::int64_t inputs = fixed_value<At<S, -1>>;
  static constexpr int groups = form.groups > 0 ? form.groups : 1;
  static_assert(At<S, -1>::fixed, "convolution: the number of channels must be a constant");
  static_assert(inputs % groups == 0 && Channels % groups == 0,
                "convolution: a layer's groups must divide its input channels and its output channels");

  static constexpr std::int64_t extent(int axis) {
    if (axis == 0) return form.transposed ? inputs : Channels;
    return axis <= form.axes ? sizes[axis - 1] : ceil_div(form.transposed ? Channels : inputs, groups);
  }
  template <int I>
  using Axis = Fixed<extent(I)>;
};

[[nodiscard]] TSCHED_API Value convolution_layer(const std::string& name, const ConvForm& form, Value x,
                                                 std::int64_t channels, const AxisValues& size, bool has_bias,
                                                 Site site);

template <int Channels, auto Size, auto Options, Element T, StaticShape S>
  requires ConvOptionsLike<std::remove_cvref_t<decltype(Options)>>
auto convolution_layer(const std::string& name, const Tensor<T, S>& x, Site site) {
  using Rule = LayerFilter<Channels, Size, Options, S>;
  using Filter = ShapeFrom<Rule, Rule::form.axes + 2>;
  return typename Convolved<Options, T, S, T, Filter>::type(
      convolution_layer(name, Rule::form, x, Channels, Rule::sizes, Options.bias, site));
}

}  // namespace detail

namespace nn {

using Conv1dOptions = detail::ConvOptionsFor<int, true>;
using Conv2dOptions = detail::ConvOptionsFor<Pair, true>;
using Conv3dOptions = detail::ConvOptionsFor<Triple, true>;
using ConvTranspose1dOptions = detail::ConvTransposeOptionsFor<int, true>;
using ConvTranspose2dOptions = detail::ConvTransposeOptionsFor<Pair, true>;
using ConvTranspose3dOptions = detail::ConvTransposeOptionsFor<Triple, true>;

TSCHED_API Value conv1d(const std::string& name, Value x, std::int64_t channels, int size,
                        const Conv1dOptions& options = {}, Site site = Site::current());
TSCHED_API Value conv2d(const std::string& name, Value x, std::int64_t channels, Pair size,
                        const Conv2dOptions& options = {}, Site site = Site::current());
TSCHED_API Value conv3d(const std::string& name, Value x, std::int64_t channels, Triple size,
                        const Conv3dOptions& options = {}, Site site = Site::current());
TSCHED_API Value conv_transpose1d(const std::string& name, Value x, std::int64_t channels, int size,
                                  const ConvTranspose1dOptions& options = {}, Site site = Site::current());
TSCHED_API Value conv_transpose2d(const std::string& name, Value x, std::int64_t channels, Pair size,
                                  const ConvTranspose2dOptions& options = {}, Site site = Site::current());
TSCHED_API Value conv_transpose3d(const std::string& name, Value x, std::int64_t channels, Triple size,
                                  const ConvTranspose3dOptions& options = {}, Site site = Site::current());

template <int Channels, int Size, Conv1dOptions Options = Conv1dOptions{}, Element T, StaticShape S>
auto conv1d(const std::string& name, const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::convolution_layer<Channels, Size, Options>(name, x, site);
}

template <int Channels, Pair Size, Conv2dOptions Options = Conv2dOptions{}, Element T, StaticShape S>
auto conv2d(const std::string& name, const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::convolution_layer<Channels, Size, Options>(name, x, site);
}

template <int Channels, Triple Size, Conv3dOptions Options = Conv3dOptions{}, Element T, StaticShape S>
auto conv3d(const std::string& name, const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::convolution_layer<Channels, Size, Options>(name, x, site);
}

template <int Channels, int Size, ConvTranspose1dOptions Options = ConvTranspose1dOptions{}, Element T, StaticShape S>
auto conv_transpose1d(const std::string& name, const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::convolution_layer<Channels, Size, Options>(name, x, site);
}

template <int Channels, Pair Size, ConvTranspose2dOptions Options = ConvTranspose2dOptions{}, Element T, StaticShape S>
auto conv_transpose2d(const std::string& name, const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::convolution_layer<Channels, Size, Options>(name, x, site);
}

template <int Channels, Triple Size, ConvTranspose3dOptions Options = ConvTranspose3dOptions{}, Element T,
          StaticShape S>
auto conv_transpose3d(const std::string& name, const Tensor<T, S>& x, Site site = Site::current()) {
  return detail::convolution_layer<Channels, Size, Options>(name, x, site);
}

}  // namespace nn

}  // namespace tsched

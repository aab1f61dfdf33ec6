#pragma once

// Layers are functions that declare their own state, under PyTorch's names: "fc" has "fc.weight" and "fc.bias".
// Parameters are f32, and are cast to the input's element type for use.

#include <cstdint>
#include <string>
#include <string_view>

#include "tsched/nn/init.hpp"
#include "tsched/ops/api/norm/batch_norm.hpp"

namespace tsched {
namespace nn {

struct LinearOptions {
  bool bias = true;
};

}  // namespace nn

namespace detail {

/// A parameter with PyTorch's default first values, in the element type of x.
[[nodiscard]] TSCHED_API Value layer_parameter(Value x, const std::string& name, Dims shape, std::int64_t fan_in,
                                               Axes file_axes, Site site);

/// The last extent of a layer's input, which must be real and have at least that rank. It must be a constant.
[[nodiscard]] TSCHED_API std::int64_t layer_inputs(std::string_view layer, Value x, int least_rank, Site site);

/// An f32 parameter with an element for each channel of x.
[[nodiscard]] TSCHED_API Value column_parameter(const std::string& name, Value x, double initial, Site site);

}  // namespace detail

namespace nn {

TSCHED_API Value linear(const std::string& name, Value x, std::int64_t outputs, const LinearOptions& options = {},
                        Site site = Site::current());

TSCHED_API Value batch_norm(const std::string& name, Value x, const BatchNormOptions& options = {},
                            Site site = Site::current());

template <int Outputs, LinearOptions Options = LinearOptions{}, Element T, StaticShape S>
auto linear(const std::string& name, const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(Real<T> && S::rank >= 1 && detail::At<S, -1>::fixed,
                "linear: the input must be real, and its last extent a constant");
  return Tensor<T, detail::WithExtent<S, -1, detail::Fixed<Outputs>>>(linear(name, Value(x), Outputs, Options, site));
}

template <Element T, StaticShape S>
Tensor<T, S> batch_norm(const std::string& name, const Tensor<T, S>& x, const BatchNormOptions& options = {},
                        Site site = Site::current()) {
  static_assert(Real<T> && S::rank >= 2, "batch_norm: the input must be a batch of real elements, channels last");
  return Tensor<T, S>(batch_norm(name, Value(x), options, site));
}

}  // namespace nn

}  // namespace tsched

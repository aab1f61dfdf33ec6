#pragma once

#include "tsched/ops/api/conv/window.hpp"

namespace tsched {
namespace detail {

template <Pair Factor, Element T, StaticShape S>
struct Upsampled {
  static_assert(Real<T>, "upsampling needs f32, bf16 or fp16 elements; cast the tensor");
  static_assert(S::rank == 4 && At<S, 1>::fixed && At<S, 2>::fixed,
                "upsampling needs [batch, height, width, channels], with a constant height and width");
  static_assert(Factor.height > 0 && Factor.width > 0, "upsampling needs positive factors");
  using type = Tensor<T, Extents<At<S, 0>, FixedOrOne<fixed_value<At<S, 1>> * Factor.height>,
                                 FixedOrOne<fixed_value<At<S, 2>> * Factor.width>, At<S, 3>>>;
};

}  // namespace detail

TSCHED_API Value upsample_nearest2d(Value x, Pair factor, Site site = Site::current());

/// As PyTorch's with `align_corners=False`: a pixel's value lies at its centre.
TSCHED_API Value upsample_bilinear2d(Value x, Pair factor, Site site = Site::current());

template <Pair Factor, Element T, StaticShape S>
auto upsample_nearest2d(const Tensor<T, S>& x, Site site = Site::current()) {
  return typename detail::Upsampled<Factor, T, S>::type(upsample_nearest2d(Value(x), Factor, site));
}

template <Pair Factor, Element T, StaticShape S>
auto upsample_bilinear2d(const Tensor<T, S>& x, Site site = Site::current()) {
  return typename detail::Upsampled<Factor, T, S>::type(upsample_bilinear2d(Value(x), Factor, site));
}

}  // namespace tsched

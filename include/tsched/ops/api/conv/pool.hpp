#pragma once

#include "tsched/ops/api/conv/window.hpp"

namespace tsched {

struct PoolOptions {
  /// 0 means the window's size.
  Pair stride = 0;
  Pair padding = 0;
  /// Keeps a last window that hangs over the edge, as PyTorch's `ceil_mode` does.
  bool ceil = false;
};

namespace detail {

[[nodiscard]] constexpr Window pool_window(Pair size, const PoolOptions& options) {
  return {size, options.stride == 0 ? size : options.stride, options.padding};
}

[[nodiscard]] constexpr bool pads_under_half(const Window& window) {
  return 2 * window.padding.height <= window.size.height && 2 * window.padding.width <= window.size.width;
}

template <Pair Size, PoolOptions Options, Element T, StaticShape S>
struct Pooled {
  static constexpr Window window = pool_window(Size, Options);
  static_assert(Real<T>, "pooling needs f32, bf16 or fp16 elements; cast the tensor");
  static_assert(pads_under_half(window), "a pooling window's padding must be at most half its size");
  using type = Tensor<T, typename WindowedShape<S, window, At<S, 3>, Options.ceil>::type>;
};

}  // namespace detail

TSCHED_API Value max_pool2d(Value x, Pair size, const PoolOptions& options = {}, Site site = Site::current());

/// Padding counts as zeros, as it does in PyTorch by default.
TSCHED_API Value avg_pool2d(Value x, Pair size, const PoolOptions& options = {}, Site site = Site::current());

template <Pair Size, PoolOptions Options = PoolOptions{}, Element T, StaticShape S>
auto max_pool2d(const Tensor<T, S>& x, Site site = Site::current()) {
  return typename detail::Pooled<Size, Options, T, S>::type(max_pool2d(Value(x), Size, Options, site));
}

template <Pair Size, PoolOptions Options = PoolOptions{}, Element T, StaticShape S>
auto avg_pool2d(const Tensor<T, S>& x, Site site = Site::current()) {
  return typename detail::Pooled<Size, Options, T, S>::type(avg_pool2d(Value(x), Size, Options, site));
}

}  // namespace tsched

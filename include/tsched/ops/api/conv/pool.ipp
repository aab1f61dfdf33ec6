#pragma once

#include "tsched/ops/api/conv/pool.hpp"
#include "tsched/ops/conv/pool.hpp"

namespace tsched {

TSCHED_API Value max_pool2d(Value x, Pair size, const PoolOptions& options, Site site) {
  const detail::Window window = detail::pool_window(size, options);
  return detail::emit(detail::MaxPool{window}, {x}, detail::pooled_type("max_pool2d", x, window, options.ceil, site),
                      site);
}

TSCHED_API Value avg_pool2d(Value x, Pair size, const PoolOptions& options, Site site) {
  const detail::Window window = detail::pool_window(size, options);
  const Dims shape = detail::pooled_type("avg_pool2d", x, window, options.ceil, site).shape;
  const Pair image{static_cast<int>(x.shape()[1].value()), static_cast<int>(x.shape()[2].value())};
  const Value total = detail::emit(detail::SumPool{window}, {x}, {DType::f32, shape}, site);
  const Value weight = detail::emit(x.graph(), detail::WindowWeight{window, image}, {DType::f32, shape}, site);
  return cast(multiply(total, weight, site), x.dtype(), site);
}

}  // namespace tsched

#pragma once

#include "tsched/graph/api.hpp"

namespace tsched {

/// In training, zeroes each element with that probability, and scales the rest up to keep the mean.
TSCHED_API Value dropout(Value x, double probability, Site site = Site::current());
template <TensorLike X>
detail::Like<X> dropout(const X& x, double probability, Site site = Site::current()) {
  static_assert(detail::RealOrErased<X>, "dropout: the elements must be real; cast the tensor");
  return detail::Like<X>(dropout(Value(x), probability, site));
}

}  // namespace tsched

#pragma once

#include "tsched/graph/api.hpp"

namespace tsched {

/// The mean of every rank's x, such as the whole batch's loss. It is for reporting: minimize each rank's own loss.
TSCHED_API Value mean_over_ranks(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> mean_over_ranks(const X& x, Site site = Site::current()) {
  static_assert(detail::RealOrErased<X>, "mean_over_ranks: the elements must be real; cast the tensor");
  return detail::Like<X>(mean_over_ranks(Value(x), site));
}

}  // namespace tsched

#pragma once

#include "tsched/ops/api/conv/upsample.hpp"
#include "tsched/ops/conv/upsample.hpp"

namespace tsched {

TSCHED_API Value upsample_nearest2d(Value x, Pair factor, Site site) {
  return detail::upsample(detail::UpsampleNearest{factor}, x, factor, site);
}

TSCHED_API Value upsample_bilinear2d(Value x, Pair factor, Site site) {
  return detail::upsample(detail::UpsampleBilinear{factor}, x, factor, site);
}

}  // namespace tsched

#pragma once

#include "tsched/ops/api/ranks.hpp"
#include "tsched/ops/ranks.hpp"

namespace tsched {

TSCHED_API Value mean_over_ranks(Value x, Site site) {
  return detail::map(detail::MeanOverRanks{}, detail::require_below_f64("mean_over_ranks", x, site), site);
}

}  // namespace tsched

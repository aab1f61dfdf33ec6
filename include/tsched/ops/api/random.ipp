#pragma once

#include <utility>

#include "tsched/ops/api/random.hpp"
#include "tsched/ops/random.hpp"

namespace tsched {

TSCHED_API Value random_uniform(Graph& graph, Dims shape, Site site) {
  detail::require_valid("random_uniform", {DType::f32, shape}, site);
  return detail::uniform(graph, std::move(shape), site);
}

TSCHED_API Value dropout(Value x, double probability, Site site) {
  const Value value = detail::require_real("dropout", x, site);
  if (!(probability >= 0 && probability <= 1))
    detail::reject("dropout", value, site, probability, " is no probability");
  if (probability == 0 || value.graph().mode() == Mode::evaluation) return value;
  const Value kept = less_equal(probability, detail::uniform(value.graph(), value.shape(), site), site);
  return where(kept, multiply(value, probability < 1 ? 1 / (1 - probability) : 0, site), 0, site);
}

}  // namespace tsched

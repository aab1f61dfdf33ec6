#pragma once

#include <string>
#include <utility>

#include "tsched/ops/api/random.hpp"
#include "tsched/ops/random.hpp"

namespace tsched {

TSCHED_API InputValue seed_input(Graph& graph, Site site) {
  const std::string name(detail::seed_key);
  if (detail::data_of(graph).named.contains(detail::title_of(detail::ReadState{name})))
    detail::fail("seed_input at ", site, " must come before the graph's first random op");
  return graph.input(name, {DType::i64}, site);
}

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

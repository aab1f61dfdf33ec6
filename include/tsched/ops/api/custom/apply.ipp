#pragma once

#include <utility>

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/custom/apply.hpp"
#include "tsched/ops/api/overwrite.hpp"
#include "tsched/ops/elementwise.hpp"
#include "tsched/ops/indexing/range_check.hpp"

namespace tsched {
namespace detail {

TSCHED_API bool any_from(Positions positions, std::size_t first) {
  for (std::size_t i = first; i < Positions::limit; ++i) {
    if (positions.contains(i)) return true;
  }
  return false;
}

TSCHED_API Values LocatedOp::operator()(Graph& graph, Values inputs) const {
  if (arity_ != 0) {
    if (arity_ != inputs.size()) refuse("takes ", arity_, " inputs, not ", inputs.size());
    const Dims shape = common_shape(op_.name(), inputs, site_);
    for (Value& x : inputs) x = broadcast(x, shape, site_);
  }
  const Traits traits = op_.traits();
  const Types types = result_types(inputs, traits);
  std::size_t next = types.size() - count_positions(traits.updates);
  if (types.empty() && !traits.side_effect) refuse("it has no result and no side effect");

  if (op_.gathers()) {
    if (types.size() != 1) refuse("a formula has one result, not ", types.size());
    const Value strays = data_of(graph).add(LoadsOutside{op_}, inputs, {{DType::boolean, types[0].shape}}, site_)[0];
    fail_if(strays, cat(op_.name(), ": it loads from outside an input"), site_);
  }

  Values results = data_of(graph).add(op_, inputs, types, site_);
  data_of(graph).nodes.back().origin.has_users_gradient = op_.is_differentiable();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (traits.updates.contains(i)) overwrite(inputs[i], std::exchange(results[next++], inputs[i]), site_);
  }
  return results;
}

TSCHED_API Types LocatedOp::result_types(const Values& inputs, const Traits& traits) const {
  Types given;
  for (const Value& x : inputs) given.push_back(x.type());
  const bool like_input = !given.empty() && traits.updates.empty() && !traits.side_effect;
  Types types = results_ != nullptr ? results_(op_, given) : like_input ? Types{given[0]} : Types{};
  if (arity_ != 0 && (types.size() != 1 || types[0].shape != given[0].shape)) {
    refuse("a scalar formula cannot turn ", given[0], " into ", join(types));
  }
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (traits.frees.contains(i) && traits.updates.contains(i)) refuse("it cannot both update and free input ", i);
    if (traits.updates.contains(i)) types.push_back(given[i]);
  }
  if (any_from(traits.updates, given.size()) || any_from(traits.frees, given.size()) ||
      any_from(traits.keeps_inputs, given.size()) || any_from(traits.keeps_results, types.size()) ||
      any_from(traits.host_results, types.size())) {
    refuse("its traits name an operand that it does not have");
  }
  return types;
}

}  // namespace detail

TSCHED_API Values apply(Graph& graph, const detail::LocatedOp& op, const Values& inputs) { return op(graph, inputs); }

}  // namespace tsched

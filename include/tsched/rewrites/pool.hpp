#pragma once

#include <optional>

#include "tsched/ops/api/conv/nodes.hpp"
#include "tsched/ops/api/conv/pool.hpp"
#include "tsched/ops/arithmetic.hpp"
#include "tsched/ops/conv/pool.hpp"
#include "tsched/rewrites/patterns.hpp"

namespace tsched::detail {

/// An average of pixels commutes with a 1x1 convolution, which has fewer pixels to work on if it comes second.
[[nodiscard]] inline std::optional<Values> pool_first(const Multiply& /*op*/, const Call& call) {
  GraphData& data = data_of(call.graph);
  const Node pool = producer_of(call.inputs[0]);
  const Node weights = producer_of(call.inputs[1]);
  if (pool.op.as<SumPool>() == nullptr || weights.op.as<WindowWeight>() == nullptr) return std::nullopt;
  const Node conv = data.producer(pool.inputs[0]);
  const Window& window = pool.op.as<SumPool>()->window;
  if (!conv.op.same_as(op::Conv2d{}) || conv.origin.policy != Policy::automatic ||
      conv.origin.region != pool.origin.region || window.stride.height < window.size.height ||
      window.stride.width < window.size.width || window.stride == 1 || window.padding != 0) {
    return std::nullopt;
  }
  Values inputs = data.values(conv.inputs);
  const DType dtype = inputs[0].dtype();
  TensorType pooled = call.results[0];
  pooled.shape[3] = inputs[0].shape()[3];
  // The pooled input must be stored, and may be no larger than the output that it replaces.
  if (pooled.elements() > data.type(conv.results[0]).elements()) return std::nullopt;
  inputs[0] = cast(emit(pool.op, {inputs[0]}, pooled) * emit(call.graph, weights.op, pooled), dtype);
  return Values{widen(emit(conv.op, inputs, {dtype, call.results[0].shape}))};
}

}  // namespace tsched::detail

#pragma once

#include <optional>

#include "tsched/ops/api/conv/conv.hpp"
#include "tsched/ops/norm/batch_norm.hpp"

namespace tsched::detail {

/// Fixed statistics become part of the convolution's filter and bias. They are folded in at every run, so the program
/// follows state that another one trains.
[[nodiscard]] inline std::optional<Values> fold_batch_norm(const op::FrozenBatchNorm& /*op*/, const Call& call) {
  const Node conv = producer_of(call.inputs[0]);
  if (conv.op.as<op::Conv2d>() == nullptr || conv.origin.policy != Policy::automatic) return std::nullopt;
  GraphData& data = data_of(call.graph);
  // The filter from before it was narrowed, so that it is rounded once.
  const Node narrowing = data.producer(conv.inputs[1]);
  const Value filter = widen(data.value(narrowing.op.as<Cast>() != nullptr ? narrowing.inputs[0] : conv.inputs[1]));
  const Value scale = call.inputs[1];
  const Value shift =
      conv.inputs.size() == 3 ? widen(data.value(conv.inputs[2])) * scale + call.inputs[2] : call.inputs[2];

  const DType type = call.results[0].dtype;
  const Value folded = cast(filter * reshape(scale, {scale.shape()[0], 1, 1, 1}), type);
  return Values{zip(Add{}, {emit(conv.op, {data.value(conv.inputs[0]), folded}, call.results[0]), shift}, type)};
}

}  // namespace tsched::detail

#pragma once

#include <optional>

#include "tsched/graph/evaluate.hpp"
#include "tsched/ops/attention.hpp"

namespace tsched::detail {

/// Where q, k and v are the three parts of one projection, attention takes that tensor whole. Its gradient then comes
/// as one tensor too, and not as three that must be padded and added.
[[nodiscard]] inline std::optional<Values> pack_attention(const op::Attention& op, const Call& call) {
  if (op.form.packed_queries != 0) return std::nullopt;
  GraphData& data = data_of(call.graph);
  const ValueId base = data.base_of(call.inputs[0].id());
  Sizes whole = call.inputs[0].type().sizes();
  const std::int64_t queries = whole[2];
  whole[2] += 2 * call.inputs[1].shape()[2].value();
  if (data.type(base).elements() != product(whole)) return std::nullopt;

  AttentionForm form = op.form;
  form.packed_queries = queries;
  const Sizes strides = packed_strides(whole);
  for (std::size_t i = 0; i < 3; ++i) {
    const Access part = viewed(data, call.inputs[i].id());
    if (part.value != base || !part.layout || part.layout->offset != form.bounds(whole[2])[i] * whole[3]) {
      return std::nullopt;
    }
    for (std::size_t axis = 0; axis < whole.size(); ++axis) {
      const std::int64_t size = part.layout->sizes[axis];
      if ((axis != 2 && size != whole[axis]) || (size > 1 && part.layout->strides[axis] != strides[axis])) {
        return std::nullopt;
      }
    }
  }
  Values inputs{reshape(data.value(base), dims_of(whole))};
  inputs.insert(inputs.end(), call.inputs.begin() + 3, call.inputs.end());
  return data.add(op::Attention{form}, inputs, call.results, {});
}

}  // namespace tsched::detail

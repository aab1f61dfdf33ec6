#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "tsched/graph/evaluate.hpp"
#include "tsched/ops/attention.hpp"
#include "tsched/passes/axis_order.hpp"
#include "tsched/rewrites/patterns.hpp"

namespace tsched::detail {

/// The distinct heads of x, if it is made by repeating each in turn. Otherwise it is empty.
[[nodiscard]] inline Value unrepeated_heads(Value x) {
  std::vector<DType> casts;
  Value whole = x;
  for (int steps = 0; producer_of(whole).op.as<Broadcast>() == nullptr; ++steps) {
    const bool is_cast = producer_of(whole).op.as<Cast>() != nullptr;
    if (steps == most_views || !(is_cast || is_rearranged(whole))) return {};
    if (is_cast) casts.insert(casts.begin(), whole.dtype());
    whole = data_of(x.graph()).value(producer_of(whole).inputs[0]);
  }
  const Value source = inputs_if<Broadcast>(whole)[0];
  const std::int64_t copies = whole.type().elements() / source.type().elements();
  Sizes sizes = x.type().sizes();
  if (copies == 1 || sizes[2] % copies != 0) return {};
  sizes[2] /= copies;
  const std::optional<Layout> layout =
      places_in(source, x, Layout::packed({sizes[0], sizes[1], sizes[2], copies, sizes[3]}));
  if (!layout || layout->strides[3] != 0) return {};

  const Sizes strides = permuted(layout->strides, {0, 1, 2, 4});
  Axes order = first_axes(4);
  std::ranges::sort(order, std::greater{}, [&](int axis) { return strides[axis]; });
  if (!Layout{permuted(sizes, order), permuted(strides, order)}.is_packed()) return {};
  Value heads = source;
  for (const DType type : casts) heads = cast(heads, type);
  return transpose(reshape(heads, dims_of(permuted(sizes, order))), inverse(order));
}

/// Where k and v are repeated to match the heads of q, attention shares them instead.
[[nodiscard]] inline std::optional<Values> group_heads(const op::Attention& op, const Call& call) {
  if (op.form.packed_queries != 0) return std::nullopt;
  Values inputs = call.inputs;
  inputs[1] = unrepeated_heads(inputs[1]);
  inputs[2] = unrepeated_heads(inputs[2]);
  if (!inputs[1] || !inputs[2] || inputs[1].shape()[2] != inputs[2].shape()[2]) return std::nullopt;
  return data_of(call.graph).add(op, inputs, call.results, {});
}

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

/// Flash kernels read heads in 16-byte words. Zeros in q and k change no score, and those in v are cut off again.
[[nodiscard]] inline std::optional<Values> pad_heads(const op::Attention& op, const Call& call) {
  if (op.form.packed_queries != 0 || !is_half(call.inputs[0].dtype())) return std::nullopt;
  Values inputs = call.inputs;
  for (std::size_t i = 0; i < 3; ++i) {
    if (const std::int64_t rest = inputs[i].shape()[3].value() % 8; rest != 0)
      inputs[i] = pad(inputs[i], 3, 0, 8 - rest);
  }
  if (inputs[0].id() == call.inputs[0].id() && inputs[2].id() == call.inputs[2].id()) return std::nullopt;
  Dims heads = inputs[0].shape();
  heads[3] = inputs[2].shape()[3];
  std::vector<TensorType> types = call.results;
  types[0].shape[2] = heads[2] * heads[3];
  Values results = data_of(call.graph).add(op, inputs, types, {});
  results[0] =
      reshape(slice(reshape(results[0], heads), 3, 0, call.inputs[2].shape()[3].value()), call.results[0].shape);
  return results;
}

}  // namespace tsched::detail

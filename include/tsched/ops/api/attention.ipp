#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "tsched/ops/api/attention.hpp"
#include "tsched/ops/attention.hpp"
#include "tsched/ops/attention_bias.hpp"

namespace tsched {
namespace detail {

TSCHED_API std::array<std::int64_t, 4> AttentionForm::bounds(std::int64_t heads) const {
  return {0, packed_queries, (packed_queries + heads) / 2, heads};
}

TSCHED_API bool AttentionForm::accepts(const Layout& layout) {
  if (layout.sizes.size() != 4 || layout.strides[3] != 1 || layout.offset % 8 != 0) return false;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (layout.sizes[axis] > 1 && (layout.strides[axis] <= 0 || layout.strides[axis] % 8 != 0)) return false;
  }
  return true;
}

}  // namespace detail

namespace op {

TSCHED_API bool AttentionBackward::accepts(const detail::Layout& layout) {
  return detail::AttentionForm::accepts(layout);
}

TSCHED_API Values AttentionBackward::decompose(const Call& call) const {
  return detail::PlainAttention(form, call.inputs).backward(call.inputs[form.operands() + 2], by_scores);
}

TSCHED_API bool Attention::accepts(const detail::Layout& layout) { return detail::AttentionForm::accepts(layout); }

TSCHED_API Values Attention::decompose(const Call& call) const {
  return detail::PlainAttention(form, call.inputs).forward(call.results);
}

TSCHED_API Values Attention::gradient(const Backward& b) const {
  Values inputs = b.inputs;
  inputs.insert(inputs.begin() + static_cast<std::ptrdiff_t>(form.operands()), {b.result(0), b.result(1), b.grad()});
  std::vector<TensorType> types;
  for (std::size_t i = 0; i < form.sources(); ++i) types.push_back(b.input(i).type());
  const bool by_scores = form.may_learn_bias && b.wanted[form.sources()];
  if (by_scores) {
    types.push_back({b.input().dtype(), b.result(1).shape()});
    types.back().shape.push_back(b.input(form.sources()).shape()[3]);
  }
  Values grads = detail::data_of(b.input().graph()).add(AttentionBackward{form, by_scores}, inputs, types, {});
  if (by_scores) {
    const Value bias = b.input(form.sources());
    const Value each = cast(grads.back(), bias.dtype());
    grads.back() = detail::Broadcast::gradient({{bias}, {each}, {each}, {true}})[0];
  }
  grads.resize(b.inputs.size());
  return grads;
}

}  // namespace op

TSCHED_API Value attention(Value q, Value k, Value v, const AttentionOptions& options, Site site) {
  const auto require = [&](bool holds, std::string_view need) {
    if (!holds)
      detail::reject("attention", q, site, need, ", but they are ", q.type(), ", ", k.type(), " and ", v.type());
  };
  require(detail::is_real(q.dtype()) && q.dtype() == k.dtype() && q.dtype() == v.dtype(),
          "q, k and v must have one real element type");
  detail::require_below_f64("attention", q, site);
  require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4, "q, k and v must be [batch, length, heads, size]");
  const Dims queries = q.shape();
  const Dims keys = k.shape();
  const Dims values = v.shape();
  require(queries[0] == keys[0] && queries[3] == keys[3] && std::equal(keys.begin(), keys.end() - 1, values.begin()),
          "k must have the batch and head size of q, and the batch, length and heads of v");
  require(queries[2].is_constant() && keys[2].is_constant() && keys[3].is_constant() &&
              queries[2].value() % keys[2].value() == 0,
          "heads and their size must be constants, and the heads of k must divide those of q");
  if (!(options.dropout >= 0 && options.dropout < 1)) {
    detail::reject("attention", q, site, "a dropout of ", options.dropout, " is not from 0 to below 1");
  }
  detail::AttentionForm form{options.causal, q.graph().mode() == Mode::training ? options.dropout : 0,
                             options.scale.value_or(1 / std::sqrt(static_cast<double>(keys[3].value())))};
  if (!std::isfinite(form.scale)) detail::reject("attention", q, site, form.scale, " is no scale");

  Values inputs{q, k, v};
  if (const Value bias = detail::AttentionBias(q, k, options, site).fold(form)) inputs.push_back(bias);
  if (form.dropout > 0) {
    const Value key = detail::random_key(q.graph(), site);
    inputs.insert(inputs.end(), {key, detail::full_like(key, 0, site)});
  }
  const std::vector<TensorType> results{{q.dtype(), {queries[0], queries[1], queries[2] * values[3]}},
                                        {DType::f32, {queries[0], queries[2], queries[1]}}};
  const Value mixed = detail::data_of(q.graph()).add(op::Attention{form}, inputs, results, site)[0];
  return reshape(mixed, {queries[0], queries[1], queries[2], values[3]}, site);
}

}  // namespace tsched

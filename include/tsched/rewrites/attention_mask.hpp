#pragma once

// Rules that move what a dense mask or bias does into the little that flash kernels know, and can skip.

#include <algorithm>
#include <bitset>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>

#include "tsched/ops/attention.hpp"
#include "tsched/ops/strides.hpp"
#include "tsched/rewrites/score_facts.hpp"

namespace tsched::detail {

/// [batch, heads, queries, keys], for attention's unpacked inputs.
[[nodiscard]] inline Sizes scores_of(const Values& inputs) {
  const Sizes q = inputs[0].type().sizes();
  return {q[0], q[2], q[1], inputs[1].type().sizes()[1]};
}

[[nodiscard]] inline ScoreFacts bias_facts(const Values& inputs) {
  return {inputs[3], inputs[3].type().sizes(), scores_of(inputs)};
}

/// The bias with one element along each axis before the keys' that is not among those `kept`.
[[nodiscard]] inline Value first_along_others(Value bias, std::bitset<4> kept) {
  for (int axis = 0; axis < 3; ++axis) bias = kept[axis] ? bias : slice(bias, axis, 0, 1);
  return bias;
}

/// A bias, less the causal mask and the window that it implies.
struct BandedBias {
  AttentionForm form;
  /// It has only the axes along which it varies within that band. It is empty if it is 0 there.
  Value rest;
};

[[nodiscard]] inline BandedBias banded_bias(AttentionForm form, const Values& inputs) {
  const Sizes scores = scores_of(inputs);
  const std::int64_t length = scores[3];
  const bool is_square = scores[2] == length && length > 1;
  ScoreFacts facts = bias_facts(inputs);
  form.causal = form.causal || (is_square && !facts.first_unlike(-HUGE_VAL, {1, length - 1}));
  Band seen = facts.everywhere();
  if (form.causal) seen.last = 0;
  if (form.window != 0) seen.first = std::max(seen.first, 1 - form.window);
  ScalarFacts rest = facts.within(seen);
  // What is one of a few numbers has no gradient. One that has gets no window, whose skipped tiles it would need.
  form.may_learn_bias = form.may_learn_bias && rest.numbers.empty();
  if (form.causal && is_square && !form.may_learn_bias) {
    const std::int64_t first = facts.first_unlike(-HUGE_VAL, {seen.first, -1}).value_or(0);
    if (first > seen.first) form.window = 1 - first;
    rest = facts.within({first, 0});
  }
  if (rest.only() == 0) return {form, {}};

  Value bias = inputs[3];
  // Of a causal band's scores, only the diagonal has one for each key.
  if (form.causal && !is_square) rest.axes.set(2);
  if (form.causal && !rest.axes[2] && bias.shape()[2] != 1) {
    const Dims flat{bias.shape()[0], bias.shape()[1], 1, length * length};
    bias = slice(reshape(bias, flat), 3, 0, to_end, length + 1);
  }
  return {form, first_along_others(bias, rest.axes)};
}

/// Finds the causal mask and the window that a bias implies, and keeps only the axes along which the rest varies.
[[nodiscard]] inline std::optional<Values> simplify_mask(const op::Attention& op, const Call& call) {
  if (!op.form.biased || op.form.packed_queries != 0) return std::nullopt;
  auto [form, rest] = banded_bias(op.form, call.inputs);
  Values inputs = call.inputs;
  if (!rest) {
    form.biased = form.may_learn_bias = false;
    inputs.erase(inputs.begin() + 3);
  } else if (rest.type() != inputs[3].type()) {
    // Under a mere view, the whole bias would be stored.
    inputs[3] = map(Cast{}, rest);
  } else if (form == op.form) {
    return std::nullopt;
  }
  return data_of(call.graph).add(op::Attention{form}, inputs, call.results, {});
}

/// Zeros, with the gradient of the input.
struct GradientOnly {
  static constexpr std::string_view name = "gradient only";
  static Values gradient(const Backward& b) { return b.grads; }
  static Values decompose(const Call& call) { return {full_like(call.inputs[0], 0)}; }
};

/// A mask of a finite number, such as the least of its type, hides keys as -inf does, except from a *blind* query. That
/// sees no other key, and so weighs all keys evenly. This corrects those rows of an attention that hides by -inf.
class BlindQueries {
 public:
  /// The inputs are those of that attention.
  explicit BlindQueries(const Values& inputs) : inputs_(inputs) {}

  /// Whether there may be any, for a bias that hides by that number.
  [[nodiscard]] static bool may_exist(const Values& inputs, double hidden) {
    const Sizes scores = scores_of(inputs);
    const ScalarFacts own_keys = bias_facts(inputs).within({});
    return scores[2] > scores[3] || own_keys.numbers.empty() || own_keys.numbers.contains(hidden);
  }

  /// Where the mask replaced the scores.
  [[nodiscard]] Value corrected(Value result) const { return with_rows(result, mean_value()); }

  /// Where the mask is -inf itself, and so the softmax divides 0 by 0.
  [[nodiscard]] Value undefined(Value result) const {
    return with_rows(result, emit(result.graph(), Fill{NAN}, {result.dtype()}));
  }

  /// The bias with NaN in those rows, which the op then passes on. That spares a pass over the result. But a bias that
  /// varies between queries only by its causal mask would then be stored for each.
  [[nodiscard]] Value undefined_bias() const {
    const Value bias = inputs_[3];
    return bias + where(is_blind(), NAN, emit(bias.graph(), Fill{0}, {bias.dtype()}));
  }

  /// Where it was added to them. The scores are then lost in the rounding, but still get their gradient, which is that
  /// of the softmax's first-order term.
  [[nodiscard]] Value corrected(Value result, double scale) const {
    const Sizes q = inputs_[0].type().sizes();
    const Sizes v = inputs_[2].type().sizes();
    const Value centered = stop_gradient(inputs_[2] - mean_over_keys());
    const Value covariance = matmul(transpose(inputs_[1], {0, 2, 3, 1}), transpose(centered, {0, 2, 1, 3}));
    const Value stacked = reshape(transpose(inputs_[0], {0, 2, 1, 3}), {q[0], v[2], q[2] / v[2] * q[1], q[3]});
    const Value term =
        reshape(matmul(stacked, covariance * (scale / static_cast<double>(v[1]))), {q[0], q[2], q[1], v[3]});
    return with_rows(result, mean_value() + map(GradientOnly{}, transpose(term, {0, 2, 1, 3})));
  }

 private:
  [[nodiscard]] Value mean_over_keys() const { return cast(mean_keeping(widen(inputs_[2]), {1}), inputs_[2].dtype()); }

  /// [batch, 1, heads of q, size]
  [[nodiscard]] Value mean_value() const {
    const Dims v = inputs_[2].shape();
    const Extent heads = inputs_[0].shape()[2];
    const Value means = reshape(mean_over_keys(), {v[0], v[2], 1, v[3]});
    return reshape(broadcast(means, {v[0], v[2], heads.value() / v[2].value(), v[3]}), {v[0], 1, heads, v[3]});
  }

  /// [batch, heads, queries, 1], or 1 along any of them.
  [[nodiscard]] Value is_blind() const {
    ScoreFacts facts = bias_facts(inputs_);
    const Value bias = first_along_others(inputs_[3], facts.within(facts.everywhere()).axes);
    return equal(extremum_keeping(Opcode::reduce_max, bias, {3}), -HUGE_VAL);
  }

  [[nodiscard]] Value with_rows(Value result, Value rows) const {
    Dims heads = inputs_[0].shape();
    heads[3] = inputs_[2].shape()[3];
    return reshape(where(transpose(is_blind(), {0, 2, 1, 3}), rows, reshape(result, heads)), result.shape());
  }

  Values inputs_;
};

/// The finite number by which a bias is a causal mask, if it is so low that any score is lost beside it. Blind queries
/// could not be given their dropout.
[[nodiscard]] inline std::optional<double> causal_floor(const AttentionForm& form, const Values& inputs) {
  if (!form.biased || form.causal || form.packed_queries != 0 || inputs[0].dtype() != DType::bf16) return std::nullopt;
  const Sizes scores = scores_of(inputs);
  if (scores[2] != scores[3] || scores[3] == 1) return std::nullopt;
  ScoreFacts facts = bias_facts(inputs);
  const ScalarFacts all = facts.within(facts.everywhere());
  const double floor = all.least;
  const bool is_apart = all.numbers.size() > 1 && floor <= -1e30 && *std::next(all.numbers.begin()) > -1e20;
  if (!is_apart || facts.first_unlike(floor, {1, scores[3] - 1})) return std::nullopt;
  return form.dropout > 0 && BlindQueries::may_exist(inputs, floor) ? std::nullopt : std::optional(floor);
}

/// Makes such a mask hide by -inf, so that `simplify_mask` can take it apart.
[[nodiscard]] inline std::optional<Values> hide_finite_mask(const op::Attention& op, const Call& call) {
  const std::optional<double> floor = causal_floor(op.form, call.inputs);
  if (!floor) return std::nullopt;
  Values inputs = call.inputs;
  inputs[3] = where(inputs[3] > *floor, inputs[3], -HUGE_VAL);
  Values results = data_of(call.graph).add(op, inputs, call.results, {});
  if (BlindQueries::may_exist(call.inputs, *floor))
    results[0] = BlindQueries(inputs).corrected(results[0], op.form.scale);
  return results;
}

}  // namespace tsched::detail

#pragma once

// Finds a layer norm or an RMS norm that is written out in plain ops. The fused op saves two numbers a row, keeps its
// statistics in f32, and has a gradient of two sweeps.

#include <optional>

#include "tsched/ops/norm/norm.hpp"
#include "tsched/rewrites/patterns.hpp"

namespace tsched::detail {

/// The tensor whose means along the last axis x holds.
[[nodiscard]] inline Value averaged(Value x) {
  const Value base = without_reshapes(x);
  const auto* mean = base ? producer_of(base).op.as<Mean>() : nullptr;
  return mean != nullptr && mean->axes == Axes{base.rank() - 1} ? inputs_if<Mean>(base)[0] : Value{};
}

/// If x is an element less its row's mean, that element.
[[nodiscard]] inline Value before_centering(Value x) {
  const Values terms = inputs_if<Subtract>(x);
  const Value rows = terms.empty() ? Value{} : averaged(repeated(terms[1], true));
  return rows && rows.id() == terms[0].id() ? rows : Value{};
}

/// Whether a and b are one value, or one cast or one centering written twice.
[[nodiscard]] inline bool is_same_term(Value a, Value b) {
  const Values left = inputs_if<Cast>(a);
  const Values right = inputs_if<Cast>(b);
  if (!left.empty() && !right.empty()) return a.dtype() == b.dtype() && left[0].id() == right[0].id();
  return a.id() == b.id() ||
         (before_centering(a) && before_centering(b) && before_centering(a).id() == before_centering(b).id());
}

[[nodiscard]] inline bool is_square_of(Value square, Value x) {
  if (const auto* power = producer_of(square).op.as<Pow>()) {
    return power->exponent == 2 && is_same_term(inputs_if<Pow>(square)[0], x);
  }
  const Values factors = inputs_if<Multiply>(square);
  return !factors.empty() && is_same_term(factors[0], x) && is_same_term(factors[1], x);
}

/// The norm of x, if `divisor` is the Root of x's mean square plus a number, repeated along each row.
template <Operation Root>
[[nodiscard]] std::optional<Values> normalized_by(Value x, Value divisor) {
  if (x.dtype() == DType::f64) return std::nullopt;
  const Value root = repeated(divisor, true);
  const Values radicand = root ? inputs_if<Root>(root) : Values{};
  const Values terms = radicand.empty() ? Values{} : inputs_if<Add>(without_reshapes(radicand[0]));
  const GraphData& data = data_of(x.graph());
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const auto* epsilon = data.producer(data.base_of(terms[i].id())).op.as<Fill>();
    const Value squares = averaged(terms[1 - i]);
    if (epsilon == nullptr || !(epsilon->value >= 0) || !squares || !is_square_of(squares, x)) continue;
    const Value raw = before_centering(x);
    return Values{norm({static_cast<bool>(raw), epsilon->value}, {raw ? raw : x})};
  }
  return std::nullopt;
}

/// If one operand is a norm of `known` inputs, appends the other to them: as its weight if it has one, its bias if two.
[[nodiscard]] inline std::optional<Values> extend_norm(const Call& call, std::size_t known) {
  for (const std::size_t i : {0, 1}) {
    Values inputs = inputs_if<op::Norm>(call.inputs[i]);
    if (inputs.size() != known || producer_of(call.inputs[i]).results[0] != call.inputs[i].id()) continue;
    const Value parameter = repeated(call.inputs[1 - i], false);
    if (!parameter || producer_of(call.inputs[i]).origin.policy != Policy::automatic) continue;
    const op::Norm op = *producer_of(call.inputs[i]).op.as<op::Norm>();
    inputs.push_back(reshape(parameter, {inputs[0].shape().back()}));
    return Values{norm(op, inputs)};
  }
  return std::nullopt;
}

[[nodiscard]] inline std::optional<Values> norm_from_product(const Multiply& /*op*/, const Call& call) {
  const std::optional<Values> found = normalized_by<Rsqrt>(call.inputs[0], call.inputs[1]);
  return found ? found : normalized_by<Rsqrt>(call.inputs[1], call.inputs[0]);
}

[[nodiscard]] inline std::optional<Values> norm_from_quotient(const Divide& /*op*/, const Call& call) {
  return normalized_by<Sqrt>(call.inputs[0], call.inputs[1]);
}

[[nodiscard]] inline std::optional<Values> norm_with_weight(const Multiply& /*op*/, const Call& call) {
  return extend_norm(call, 1);
}

[[nodiscard]] inline std::optional<Values> norm_with_bias(const Add& /*op*/, const Call& call) {
  return extend_norm(call, 2);
}

}  // namespace tsched::detail

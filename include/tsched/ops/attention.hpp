#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "tsched/ops/api/attention.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/ops/random.hpp"
#include "tsched/ops/softmax.hpp"

namespace tsched::detail {

/// Attention in plain ops. The heads that share keys and values are stacked as the rows of one matrix.
class PlainAttention {
 public:
  PlainAttention(const AttentionForm& form, const Values& inputs) : form_(form) {
    if (form.dropout > 0) key_ = inputs[inputs.size() - 2];
    if (form.biased) bias_ = inputs[form.sources()];
    const auto bounds = form.bounds(inputs[0].shape()[2].value());
    for (std::size_t i = 0; i < 3; ++i) {
      given_[i] = form.packed_queries == 0 ? inputs[i] : slice(inputs[0], 2, bounds[i], bounds[i + 1]);
    }
  }

  [[nodiscard]] Values forward(const std::vector<TensorType>& results) const {
    const auto [weights, log_total] = softmax_of(scores());
    const Value mixed = times(dropped(weights), stacked(given_[2]));
    return {reshape(unstacked(mixed, given_[0]), results[0].shape), reshape(log_total, results[1].shape)};
  }

  /// It reads neither of forward's results: beside a large score, the log of a total is lost in the rounding.
  [[nodiscard]] Values backward(Value grad, bool by_scores) const {
    Dims heads = given_[0].shape();
    heads[3] = given_[2].shape()[3];
    const Value upstream = stacked(reshape(grad, heads));
    const Value weights = softmax_of(scores()).first;
    const Value weight_grad = dropped(times(upstream, turned(stacked(given_[2]))));
    const Value bias_grad = weights * (weight_grad - sum_keeping(weights * weight_grad, {3}));
    const Value score_grad = bias_grad * form_.scale;
    Values grads{unstacked(times(score_grad, stacked(given_[1])), given_[0]),
                 unstacked(times(turned(score_grad), stacked(given_[0])), given_[1]),
                 unstacked(times(turned(dropped(weights)), upstream), given_[2])};
    if (form_.packed_queries != 0) grads = {concat(grads, 2)};
    if (by_scores) grads.push_back(cast(reshape(bias_grad, by_head()), grad.dtype()));
    return grads;
  }

 private:
  static Value turned(Value x) { return transpose(x, {0, 1, 3, 2}); }

  [[nodiscard]] Value factor(Value x) const { return cast(x, form_.was_written_out ? given_[0].dtype() : DType::f32); }
  [[nodiscard]] Value times(Value a, Value b) const { return widen(matmul(factor(a), factor(b))); }

  /// The weights, and the log of each row's total. A row of nothing but -inf has weights of 0.
  static std::pair<Value, Value> softmax_of(Value scores) {
    const Value peak = maximum(extremum_keeping(Opcode::reduce_max, scores, {3}), std::numeric_limits<float>::lowest());
    const Value terms = exp(scores - peak);
    const Value total = maximum(sum_keeping(terms, {3}), 1);
    return {terms / total, peak + log(total)};
  }

  /// [batch, length, heads, size] to [batch, key heads, rows, size].
  [[nodiscard]] Value stacked(Value x) const {
    const Sizes n = x.type().sizes();
    const std::int64_t groups = given_[1].shape()[2].value();
    return reshape(factor(transpose(x, {0, 2, 1, 3})), {n[0], groups, n[2] / groups * n[1], n[3]});
  }

  static Value unstacked(Value x, Value like) {
    const Dims n = like.shape();
    return cast(transpose(reshape(x, {n[0], n[2], n[1], x.shape()[3]}), {0, 2, 1, 3}), like.dtype());
  }

  /// The scores' shape, when they are not stacked.
  [[nodiscard]] Dims by_head() const {
    const Dims q = given_[0].shape();
    return {q[0], q[2], q[1], given_[1].shape()[1]};
  }

  [[nodiscard]] Value scores() const {
    constexpr double hidden = -std::numeric_limits<double>::infinity();
    Value all = times(stacked(given_[0]), turned(stacked(given_[1]))) * form_.scale;
    if (bias_) all = all + reshape(broadcast(cast(bias_, all.dtype()), by_head()), all.shape());
    const auto place = [&](int axis) {
      return reshape(emit(all.graph(), Iota{axis}, {DType::i32, by_head()}), all.shape());
    };
    if (form_.causal) all = where(place(3) <= place(2), all, hidden);
    return form_.window == 0 ? all : where(place(2) - place(3) < form_.window, all, hidden);
  }

  [[nodiscard]] Value dropped(Value x) const {
    if (form_.dropout == 0) return x;
    return where(form_.dropout <= emit(Uniform{form_.rank}, {key_}, x.type()), x * (1 / (1 - form_.dropout)), 0);
  }

  AttentionForm form_;
  Value key_;
  Value bias_;
  std::array<Value, 3> given_;
};

}  // namespace tsched::detail

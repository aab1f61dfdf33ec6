#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "tsched/ops/matmul.hpp"
#include "tsched/ops/random.hpp"
#include "tsched/ops/softmax.hpp"

namespace tsched {

struct AttentionOptions {
  /// Query i sees keys 0 to i.
  bool causal = false;
  /// The chance that a weight is dropped, in training.
  double dropout = 0;
  /// What the scores are multiplied by. The default is 1 / sqrt(head size).
  std::optional<double> scale{};
};

namespace detail {

/// What attention and its gradient share. Their first inputs are q, k and v, or one tensor that holds all three.
/// With dropout their last two are i64 scalars: a random key, and where in its stream cuDNN starts.
struct AttentionForm {
  bool causal = false;
  double dropout = 0;
  double scale = 1;
  /// If not 0, the one input has this many heads of q, and then those of k and of v.
  std::int64_t packed_queries = 0;
  /// Whose rows of the batch these are, for dropout.
  int rank = 0;

  bool operator==(const AttentionForm&) const = default;
  [[nodiscard]] std::size_t sources() const { return packed_queries == 0 ? 3 : 1; }

  /// Where q, k and v begin among the packed heads, and where they end.
  [[nodiscard]] std::array<std::int64_t, 4> bounds(std::int64_t heads) const {
    return {0, packed_queries, (packed_queries + heads) / 2, heads};
  }

  /// Heads may lie anywhere, on whole 16-byte words. Other operands have fewer axes, and must be packed.
  static bool accepts(const Layout& layout) {
    if (layout.sizes.size() != 4 || layout.strides[3] != 1 || layout.offset % 8 != 0) return false;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (layout.sizes[axis] > 1 && (layout.strides[axis] <= 0 || layout.strides[axis] % 8 != 0)) return false;
    }
    return true;
  }
};

/// Attention in plain f32 ops. The heads that share keys and values are stacked as the rows of one matrix.
class PlainAttention {
 public:
  PlainAttention(const AttentionForm& form, const Values& inputs) : form_(form) {
    if (form.dropout > 0) key_ = inputs[inputs.size() - 2];
    const auto bounds = form.bounds(inputs[0].shape()[2].value());
    for (std::size_t i = 0; i < 3; ++i) {
      given_[i] = form.packed_queries == 0 ? inputs[i] : slice(inputs[0], 2, bounds[i], bounds[i + 1]);
    }
  }

  [[nodiscard]] Values forward(const std::vector<TensorType>& results) const {
    const auto [weights, log_total] = softmax_of(scores());
    const Value mixed = matmul(dropped(weights), stacked(given_[2]));
    return {reshape(unstacked(mixed, given_[0]), results[0].shape), reshape(log_total, results[1].shape)};
  }

  /// It reads neither of forward's results: beside a large score, the log of a total is lost in the rounding.
  [[nodiscard]] Values backward(Value grad) const {
    Dims heads = given_[0].shape();
    heads[3] = given_[2].shape()[3];
    const Value upstream = stacked(reshape(grad, heads));
    const Value weights = softmax_of(scores()).first;
    const Value weight_grad = dropped(matmul(upstream, turned(stacked(given_[2]))));
    const Value score_grad = weights * (weight_grad - sum_keeping(weights * weight_grad, {3})) * form_.scale;
    const Values grads{unstacked(matmul(score_grad, stacked(given_[1])), given_[0]),
                       unstacked(matmul(turned(score_grad), stacked(given_[0])), given_[1]),
                       unstacked(matmul(turned(dropped(weights)), upstream), given_[2])};
    return form_.packed_queries == 0 ? grads : Values{concat(grads, 2)};
  }

 private:
  static Value turned(Value x) { return transpose(x, {0, 1, 3, 2}); }

  /// The weights, and the log of each row's total. A row of nothing but -inf has weights of 0.
  static std::pair<Value, Value> softmax_of(Value scores) {
    const Value peak = maximum(extremum_keeping(Opcode::reduce_max, scores, {3}), std::numeric_limits<float>::lowest());
    const Value terms = exp(scores - peak);
    const Value total = maximum(sum_keeping(terms, {3}), 1);
    return {terms / total, peak + log(total)};
  }

  /// [batch, length, heads, size] to f32 [batch, key heads, rows, size].
  [[nodiscard]] Value stacked(Value x) const {
    const Sizes n = x.type().sizes();
    const std::int64_t groups = given_[1].shape()[2].value();
    return reshape(widen(transpose(x, {0, 2, 1, 3})), {n[0], groups, n[2] / groups * n[1], n[3]});
  }

  static Value unstacked(Value x, Value like) {
    const Dims n = like.shape();
    return cast(transpose(reshape(x, {n[0], n[2], n[1], x.shape()[3]}), {0, 2, 1, 3}), like.dtype());
  }

  [[nodiscard]] Value scores() const {
    const Value all = matmul(stacked(given_[0]), turned(stacked(given_[1]))) * form_.scale;
    if (!form_.causal) return all;
    const Dims q = given_[0].shape();
    const auto place = [&](int axis) {
      return reshape(emit(all.graph(), Iota{axis}, {DType::i32, {q[0], q[2], q[1], all.shape()[3]}}), all.shape());
    };
    return where(place(3) <= place(2), all, -std::numeric_limits<double>::infinity());
  }

  [[nodiscard]] Value dropped(Value x) const {
    if (form_.dropout == 0) return x;
    return where(form_.dropout <= emit(Uniform{form_.rank}, {key_}, x.type()), x * (1 / (1 - form_.dropout)), 0);
  }

  AttentionForm form_;
  Value key_;
  std::array<Value, 3> given_;
};

}  // namespace detail

namespace op {

/// (sources, result, log of the softmax's totals, result's gradient[, key, start]) to the sources' gradients.
struct AttentionBackward {
  static constexpr std::string_view name = "attention gradient";
  detail::AttentionForm form;

  bool operator==(const AttentionBackward&) const = default;
  static bool accepts(const detail::Layout& layout) { return detail::AttentionForm::accepts(layout); }

  [[nodiscard]] Values decompose(const Call& call) const {
    return detail::PlainAttention(form, call.inputs).backward(call.inputs[form.sources() + 2]);
  }
};

/// (sources[, key, start]) to the [batch, queries, heads * size] result, and the f32 [batch, heads, queries] log of the
/// softmax's totals.
struct Attention {
  static constexpr std::string_view name = "attention";
  detail::AttentionForm form;

  bool operator==(const Attention&) const = default;
  static bool accepts(const detail::Layout& layout) { return detail::AttentionForm::accepts(layout); }

  [[nodiscard]] Values decompose(const Call& call) const {
    return detail::PlainAttention(form, call.inputs).forward(call.results);
  }

  [[nodiscard]] Values gradient(const Backward& b) const {
    Values inputs = b.inputs;
    inputs.insert(inputs.begin() + static_cast<std::ptrdiff_t>(form.sources()), {b.result(0), b.result(1), b.grad()});
    std::vector<TensorType> types;
    for (std::size_t i = 0; i < form.sources(); ++i) types.push_back(b.input(i).type());
    Values grads = detail::data_of(b.input().graph()).add(AttentionBackward{form}, inputs, types, {});
    grads.resize(b.inputs.size());
    return grads;
  }
};

}  // namespace op

/// softmax(q k' scale) v for each head. All four are [batch, length, heads, size]. k and v may have fewer heads than q,
/// each of which then serves a run of neighbouring query heads.
inline Value attention(Value q, Value k, Value v, const AttentionOptions& options = {}, Site site = Site::current()) {
  const auto require = [&](bool holds, std::string_view need) {
    if (!holds)
      detail::reject("attention", q, site, need, ", but they are ", q.type(), ", ", k.type(), " and ", v.type());
  };
  require(detail::is_real(q.dtype()) && q.dtype() == k.dtype() && q.dtype() == v.dtype(),
          "q, k and v must have one real element type");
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
  const detail::AttentionForm form{options.causal, q.graph().mode() == Mode::training ? options.dropout : 0,
                                   options.scale.value_or(1 / std::sqrt(static_cast<double>(keys[3].value())))};
  if (!std::isfinite(form.scale)) detail::reject("attention", q, site, form.scale, " is no scale");

  Values inputs{q, k, v};
  if (form.dropout > 0) {
    const Value key = detail::random_key(q.graph(), site);
    inputs.insert(inputs.end(), {key, detail::full_like(key, 0, site)});
  }
  const std::vector<TensorType> results{{q.dtype(), {queries[0], queries[1], queries[2] * values[3]}},
                                        {DType::f32, {queries[0], queries[2], queries[1]}}};
  const Value mixed = detail::data_of(q.graph()).add(op::Attention{form}, inputs, results, site)[0];
  return reshape(mixed, {queries[0], queries[1], queries[2], values[3]}, site);
}

template <Element T, StaticShape Q, Element U, StaticShape K, Element W, StaticShape V>
auto attention(const Tensor<T, Q>& q, const Tensor<U, K>& k, const Tensor<W, V>& v,
               const AttentionOptions& options = {}, Site site = Site::current()) {
  using detail::At;
  static_assert(Real<T> && std::same_as<T, U> && std::same_as<T, W>,
                "attention: q, k and v must have one real element type");
  static_assert(Q::rank == 4 && K::rank == 4 && V::rank == 4,
                "attention: q, k and v must be [batch, length, heads, size]");
  static_assert(detail::same_extent<At<Q, 0>, At<K, 0>> && detail::same_extent<At<Q, 3>, At<K, 3>>,
                "attention: q and k must have the same batch and head size");
  static_assert(detail::same_shape<K, detail::WithExtent<V, 3, At<K, 3>>>,
                "attention: k and v must have the same batch, length and heads");
  static_assert(detail::fixed_value<At<Q, 2>> % detail::fixed_value<At<K, 2>> == 0,
                "attention: the heads of k and v must divide those of q");
  return Tensor<T, detail::WithExtent<Q, 3, At<V, 3>>>(attention(Value(q), Value(k), Value(v), options, site));
}

}  // namespace tsched

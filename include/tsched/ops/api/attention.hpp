#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "tsched/graph/api.hpp"

namespace tsched {

/// A query sees the keys that no option hides. If there are none, its result and its gradients are zeros.
struct AttentionOptions {
  /// Hides the keys after the query's position.
  bool causal = false;
  /// The chance that a weight is dropped, in training.
  double dropout = 0;
  /// What the scores are multiplied by. The default is 1 / sqrt(head size).
  std::optional<double> scale{};
  /// Hides a key where it is false. It broadcasts to [batch, heads, queries, keys].
  Value mask{};
  /// Is added to the scaled scores, and broadcasts like the mask. Its elements are those of q, or f32.
  Value bias{};
  /// Integers, one or [batch]. Hides the keys from that one on.
  Value key_lengths{};
  /// Hides the keys that are this far from the query's position, or farther.
  std::optional<std::int64_t> window{};
  /// Query i is at position i + offset, as when that many keys come from a cache. As a tensor, it is like the lengths.
  std::variant<Value, Extent> offset{};
};

namespace detail {

/// What attention and its gradient share. Their first inputs are q, k and v, or one tensor that holds all three,
/// and then any bias, as [batch or 1, heads or 1, queries or 1, keys]. Where that is -inf, it hides a key.
/// With dropout their last two are i64 scalars: a random key, and where in its stream cuDNN starts.
struct AttentionForm {
  bool causal = false;
  double dropout = 0;
  double scale = 1;
  /// If not 0, the one input has this many heads of q, and then those of k and of v.
  std::int64_t packed_queries = 0;
  /// Whose rows of the batch these are, for dropout.
  int rank = 0;
  /// If not 0, a causal query sees only this many keys.
  std::int64_t window = 0;
  bool biased = false;
  /// Whether the bias holds one of the user's, which may get a gradient, and not only hidden keys.
  bool may_learn_bias = false;
  /// The user wrote it as products and a softmax. Plain ops are then no fallback, and multiply in the type of q.
  bool was_written_out = false;
  /// It is only tried, to check the library's kernel for the same attention with dropout.
  bool stands_for_dropout = false;

  bool operator==(const AttentionForm&) const = default;
  [[nodiscard]] std::size_t sources() const { return packed_queries == 0 ? 3 : 1; }
  /// The sources and the bias.
  [[nodiscard]] std::size_t operands() const { return sources() + (biased ? 1 : 0); }

  /// Where a rank starts in cuDNN's random stream, far from the others.
  [[nodiscard]] static double stream_start(int of_rank) { return of_rank * 0x1p44; }

  /// Where q, k and v begin among the packed heads, and where they end.
  [[nodiscard]] TSCHED_API std::array<std::int64_t, 4> bounds(std::int64_t heads) const;

  /// Heads may lie anywhere, on whole 16-byte words. Operands with fewer axes must be packed.
  TSCHED_API static bool accepts(const Layout& layout);
};

}  // namespace detail

namespace op {

/// (sources[, bias], result, log of the softmax's totals, result's gradient[, key, start]) to the sources' gradients.
struct AttentionBackward {
  static constexpr std::string_view name = "attention gradient";
  detail::AttentionForm form;
  /// Whether a last result is the gradient by the [batch, heads, queries, keys] scores, which the bias's adds up.
  bool by_scores = false;

  bool operator==(const AttentionBackward&) const = default;
  TSCHED_API static bool accepts(const detail::Layout& layout);

  [[nodiscard]] TSCHED_API Values decompose(const Call& call) const;
};

/// (sources[, bias][, key, start]) to the [batch, queries, heads * size] result, and the f32 [batch, heads, queries]
/// log of the softmax's totals.
struct Attention {
  static constexpr std::string_view name = "attention";
  detail::AttentionForm form;

  bool operator==(const Attention&) const = default;
  TSCHED_API static bool accepts(const detail::Layout& layout);

  [[nodiscard]] TSCHED_API Values decompose(const Call& call) const;

  [[nodiscard]] TSCHED_API Values gradient(const Backward& b) const;
};

}  // namespace op

/// softmax(q k' scale + bias) v for each head. q, k and v are [batch, length, heads, size]. k and v may have fewer
/// heads than q, each of which then serves a run of neighbouring query heads.
TSCHED_API Value attention(Value q, Value k, Value v, const AttentionOptions& options = {},
                           Site site = Site::current());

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

#pragma once

// The layers of sequence models. Like the others, they declare f32 state under PyTorch's names.

#include <cstdint>
#include <optional>
#include <string>

#include "tsched/nn/init.hpp"
#include "tsched/ops/api/attention.hpp"
#include "tsched/ops/api/embedding.hpp"
#include "tsched/ops/api/layout.hpp"
#include "tsched/ops/api/norm/norm.hpp"

namespace tsched::nn {

struct EmbeddingOptions {
  Initializer initial = normal(0, 1);
  /// This row gets no gradient. It starts as zeros, unless `initial` gives the whole table.
  std::optional<std::int64_t> padding_index{};
};

/// Gives elements of that type. A later `linear` of the same name shares the weight.
TSCHED_API Value embedding(const std::string& name, Value indices, std::int64_t rows, std::int64_t width,
                           DType dtype = DType::f32, const EmbeddingOptions& options = {}, Site site = Site::current());

TSCHED_API Value layer_norm(const std::string& name, Value x, const NormOptions& options = {},
                            Site site = Site::current());

TSCHED_API Value rms_norm(const std::string& name, Value x, const NormOptions& options = {},
                          Site site = Site::current());

/// Attention of a sequence to itself. Its input is one projection: the heads of q, then those of k, then those of v.
/// [batch, length, (heads + 2 key_heads) size] becomes [batch, length, heads size].
TSCHED_API Value self_attention(Value qkv, int heads, int key_heads, const AttentionOptions& options = {},
                                Site site = Site::current());

template <int Rows, int Width, Real T = float, Element I, StaticShape S>
auto embedding(const std::string& name, const Tensor<I, S>& indices, const EmbeddingOptions& options = {},
               Site site = Site::current()) {
  static_assert(Integer<I>, "embedding: the indices must be integers");
  return Tensor<T, detail::WithLastAxis<S, detail::Fixed<Width>>>(
      embedding(name, Value(indices), Rows, Width, dtype_of<T>, options, site));
}

template <Element T, StaticShape S>
Tensor<T, S> layer_norm(const std::string& name, const Tensor<T, S>& x, const NormOptions& options = {},
                        Site site = Site::current()) {
  static_assert(Real<T> && S::rank >= 1, "layer_norm: the input must be real, and no scalar");
  return Tensor<T, S>(layer_norm(name, Value(x), options, site));
}

template <Element T, StaticShape S>
Tensor<T, S> rms_norm(const std::string& name, const Tensor<T, S>& x, const NormOptions& options = {},
                      Site site = Site::current()) {
  static_assert(Real<T> && S::rank >= 1, "rms_norm: the input must be real, and no scalar");
  return Tensor<T, S>(rms_norm(name, Value(x), options, site));
}

template <int Heads, int KeyHeads = Heads, Element T, StaticShape S>
auto self_attention(const Tensor<T, S>& qkv, const AttentionOptions& options = {}, Site site = Site::current()) {
  using Width = detail::At<S, 2>;
  constexpr int all = Heads + 2 * KeyHeads;
  static_assert(S::rank == 3 && Width::fixed && detail::fixed_value<Width> % all == 0,
                "self_attention: the input must be [batch, length, (Heads + 2 KeyHeads) * size]");
  static_assert(KeyHeads > 0 && Heads % KeyHeads == 0, "self_attention: KeyHeads must divide Heads");
  constexpr std::int64_t size = detail::ceil_div(detail::fixed_value<Width>, all);
  using Result = detail::WithExtent<S, 2, detail::Fixed<Heads * size>>;
  return Tensor<T, Result>(self_attention(Value(qkv), Heads, KeyHeads, options, site));
}

}  // namespace tsched::nn

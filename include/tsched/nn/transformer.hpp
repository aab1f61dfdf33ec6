#pragma once

// The layers of sequence models. Like the others, they declare f32 state under PyTorch's names.

#include <cstdint>
#include <string>

#include "tsched/nn/init.hpp"
#include "tsched/ops/api/attention.hpp"
#include "tsched/ops/api/embedding.hpp"
#include "tsched/ops/api/layout.hpp"
#include "tsched/ops/api/norm/norm.hpp"

namespace tsched {
namespace detail {

[[nodiscard]] TSCHED_API Value column_parameter(const std::string& name, Value x, double initial, Site site);

}  // namespace detail

namespace nn {

struct EmbeddingOptions {
  Initializer initial = normal(0, 1);
};

/// Gives elements of type T. A later `linear` of the same name shares the weight.
template <int Rows, int Width, Real T = float, Element I, StaticShape S>
auto embedding(const std::string& name, const Tensor<I, S>& indices, const EmbeddingOptions& options = {},
               Site site = Site::current()) {
  static_assert(Integer<I>, "embedding: the indices must be integers");
  const Value table =
      indices.graph().template parameter<float, Shape<Rows, Width>>(name + ".weight", {options.initial}, site);
  return Tensor<T, detail::WithLastAxis<S, detail::Fixed<Width>>>(
      detail::embedding_as(dtype_of<T>, table, indices, site));
}

template <Element T, StaticShape S>
Tensor<T, S> layer_norm(const std::string& name, const Tensor<T, S>& x, const NormOptions& options = {},
                        Site site = Site::current()) {
  static_assert(Real<T> && S::rank >= 1, "layer_norm: the input must be real, and no scalar");
  const Value weight = detail::column_parameter(name + ".weight", x, 1, site);
  const Value bias = detail::column_parameter(name + ".bias", x, 0, site);
  return Tensor<T, S>(tsched::layer_norm(Value(x), weight, bias, options, site));
}

template <Element T, StaticShape S>
Tensor<T, S> rms_norm(const std::string& name, const Tensor<T, S>& x, const NormOptions& options = {},
                      Site site = Site::current()) {
  static_assert(Real<T> && S::rank >= 1, "rms_norm: the input must be real, and no scalar");
  return Tensor<T, S>(
      tsched::rms_norm(Value(x), detail::column_parameter(name + ".weight", x, 1, site), options, site));
}

/// Attention of a sequence to itself. Its input is one projection: the heads of q, then those of k, then those of v.
/// [batch, length, (Heads + 2 KeyHeads) size] becomes [batch, length, Heads size].
template <int Heads, int KeyHeads = Heads, Element T, StaticShape S>
auto self_attention(const Tensor<T, S>& qkv, const AttentionOptions& options = {}, Site site = Site::current()) {
  using Width = detail::At<S, 2>;
  constexpr int all = Heads + 2 * KeyHeads;
  static_assert(S::rank == 3 && Width::fixed && detail::fixed_value<Width> % all == 0,
                "self_attention: the input must be [batch, length, (Heads + 2 KeyHeads) * size]");
  static_assert(KeyHeads > 0 && Heads % KeyHeads == 0, "self_attention: KeyHeads must divide Heads");
  constexpr std::int64_t size = detail::ceil_div(detail::fixed_value<Width>, all);
  using Result = detail::WithExtent<S, 2, detail::Fixed<Heads * size>>;
  const Value heads = reshape(Value(qkv), {S::erase()[0], S::erase()[1], all, size}, site);
  const Value mixed = attention(slice(heads, 2, 0, Heads, site), slice(heads, 2, Heads, Heads + KeyHeads, site),
                                slice(heads, 2, Heads + KeyHeads, all, site), options, site);
  return Tensor<T, Result>(reshape(mixed, Result::erase(), site));
}

}  // namespace nn

}  // namespace tsched

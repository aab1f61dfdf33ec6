#pragma once

#include "tsched/nn/layers.hpp"
#include "tsched/nn/transformer.hpp"
#include "tsched/ops/attention.hpp"
#include "tsched/ops/norm/norm.hpp"

namespace tsched {
namespace detail {

/// The weight of a norm over the last axis, whose extent may have a name.
[[nodiscard]] inline Value row_weight(std::string_view layer, const std::string& name, Value x, Site site) {
  if (require_real(layer, x, site).rank() < 1) reject(layer, x, site, x.type(), " has too few axes");
  return column_parameter(name + ".weight", x, 1, site);
}

}  // namespace detail

namespace nn {

TSCHED_API Value embedding(const std::string& name, Value indices, std::int64_t rows, std::int64_t width, DType dtype,
                           const EmbeddingOptions& options, Site site) {
  if (!detail::is_integer(indices.dtype()) || !detail::is_real(dtype))
    detail::reject("embedding", indices, site, "cannot pick rows of ", dtype, " by ", indices.type());
  detail::FirstValues first = detail::first_values_of(options.initial);
  if (options.padding_index) {
    first.is_constant = false;
    first.zeros_begin =
        detail::checked_multiply(detail::padding_row(*options.padding_index, rows, indices, site), width);
    first.zeros_end = detail::checked_add(first.zeros_begin, width);
  }
  const auto initial = detail::Internal::make<Initializer>(first);
  const Value table = indices.graph().parameter(name + ".weight", {DType::f32, {rows, width}}, {initial}, site);
  return detail::embedding_as(dtype, table, indices, {options.padding_index}, site);
}

TSCHED_API Value layer_norm(const std::string& name, Value x, const NormOptions& options, Site site) {
  const Value weight = detail::row_weight("layer_norm", name, x, site);
  return tsched::layer_norm(x, weight, detail::column_parameter(name + ".bias", x, 0, site), options, site);
}

TSCHED_API Value rms_norm(const std::string& name, Value x, const NormOptions& options, Site site) {
  return tsched::rms_norm(x, detail::row_weight("rms_norm", name, x, site), options, site);
}

TSCHED_API Value self_attention(Value qkv, int heads, int key_heads, const AttentionOptions& options, Site site) {
  const std::int64_t width = detail::layer_inputs("self_attention", qkv, 3, site);
  if (heads < 1 || key_heads < 1 || heads % key_heads != 0)
    detail::reject("self_attention", qkv, site, key_heads, " key heads do not divide ", heads, " heads");
  const std::int64_t all = heads + 2 * std::int64_t{key_heads};
  if (qkv.rank() != 3 || width % all != 0)
    detail::reject("self_attention", qkv, site, qkv.type(), " is not [batch, length, ", all, " * size]");
  const Dims shape = qkv.shape();
  const Value split = reshape(qkv, {shape[0], shape[1], all, width / all}, site);
  const Value mixed = attention(slice(split, 2, 0, heads, site), slice(split, 2, heads, heads + key_heads, site),
                                slice(split, 2, heads + key_heads, all, site), options, site);
  return reshape(mixed, {shape[0], shape[1], heads * (width / all)}, site);
}

}  // namespace nn
}  // namespace tsched

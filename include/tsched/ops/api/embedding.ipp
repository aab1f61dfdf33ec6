#pragma once

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/embedding.hpp"
#include "tsched/ops/api/gradient.hpp"
#include "tsched/ops/indexing/lookup.hpp"
#include "tsched/ops/indexing/named_op.hpp"
#include "tsched/ops/indexing/range_check.hpp"

namespace tsched {
namespace detail {

TSCHED_API std::int64_t padding_row(std::int64_t padding_index, Extent rows, Value indices, Site site) {
  const bool fits =
      rows.is_constant() ? padding_index >= -rows.value() && padding_index < rows.value() : padding_index >= 0;
  if (!fits) reject("embedding", indices, site, "the padding index ", padding_index, " is none of the ", rows, " rows");
  return padding_index < 0 ? rows.value() + padding_index : padding_index;
}

TSCHED_API Value embedding_as(DType dtype, Value table, Value indices, const EmbeddingOptions& options, Site site) {
  if (require_real("embedding", table, site).rank() != 2 || !is_integer(indices.dtype())) {
    reject("embedding", table, site, "cannot pick rows of ", table.type(), " by ", indices.type());
  }
  const Extent rows = table.shape()[0];
  const std::int64_t padding = options.padding_index ? padding_row(*options.padding_index, rows, indices, site) : -1;
  fail_if(out_of_range(indices, rows, site), cat("embedding: an index is outside the table's ", rows, " rows"), site);
  const Inheriting parts = as_parts_of("embedding", table, site);
  Dims shape = indices.shape();
  shape.push_back(table.shape()[1]);
  const Value picked = emit(Lookup{Addressing::from_axis(0, 1)}, {table, indices}, {dtype, shape});
  if (padding < 0) return picked;
  shape.back() = 1;
  return where(reshape(tsched::equal(indices, padding), shape), stop_gradient(picked), picked);
}

}  // namespace detail

TSCHED_API Value embedding(Value table, Value indices, const EmbeddingOptions& options, Site site) {
  return detail::embedding_as(table.dtype(), table, indices, options, site);
}

}  // namespace tsched

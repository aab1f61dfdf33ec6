#pragma once

#include "tsched/ops/api/embedding.hpp"
#include "tsched/ops/elementwise.hpp"
#include "tsched/ops/embedding.hpp"

namespace tsched {
namespace detail {

TSCHED_API Value embedding_as(DType dtype, Value table, Value indices, Site site) {
  if (require_real("embedding", table, site).rank() != 2 || !is_integer(indices.dtype())) {
    reject("embedding", table, site, "cannot pick rows of ", table.type(), " by ", indices.type());
  }
  const Extent rows = table.shape()[0];
  fail_if(out_of_range(indices, rows, site), cat("embedding: an index is outside the table's ", rows, " rows"), site);
  Dims shape = indices.shape();
  shape.push_back(table.shape()[1]);
  return emit(Embedding{}, {table, indices}, {dtype, shape}, site);
}

}  // namespace detail

TSCHED_API Value embedding(Value table, Value indices, Site site) {
  return detail::embedding_as(table.dtype(), table, indices, site);
}

}  // namespace tsched

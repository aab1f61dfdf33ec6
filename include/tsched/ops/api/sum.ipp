#pragma once

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/sum.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched {

TSCHED_API Value sum(Value x, const std::vector<int>& axes, Site site) {
  using namespace detail;
  if (is_logical(x.dtype())) reject("sum", x, site, "cast ", x.type(), " to a number first");
  const Axes sorted = reduced_axes("sum", x, axes, site);
  const Value terms = is_integer(x.dtype()) ? cast(x, DType::i64, site) : x;
  const Value total = drop_axes(sum_keeping(terms, sorted, site), sorted, site);
  if (x.dtype() != DType::i32) return total;
  fail_if(maximum(less(total, INT32_MIN, site), less(INT32_MAX, total, site), site),
          "sum: i32 cannot hold the total; cast the tensor to i64", site);
  return cast(total, DType::i32, site);
}

}  // namespace tsched

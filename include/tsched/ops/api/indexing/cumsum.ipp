#pragma once

#include <cstdint>

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/indexing/cumsum.hpp"
#include "tsched/ops/indexing/scan.hpp"

namespace tsched {

TSCHED_API Value cumsum(Value x, int axis, Site site) {
  using namespace detail;
  const CumulativeSum op{checked_axes(CumulativeSum::name, x, {axis}, site)[0]};
  const Value sums = map(op, is_real(x.dtype()) ? x : cast(x, DType::i64, site), site);
  if (x.dtype() != DType::i32) return sums;
  fail_if(maximum(less(sums, INT32_MIN, site), less(INT32_MAX, sums, site), site),
          "cumsum: i32 cannot hold a sum; cast the tensor to i64", site);
  return cast(sums, DType::i32, site);
}

}  // namespace tsched

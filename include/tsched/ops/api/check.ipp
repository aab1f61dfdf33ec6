#pragma once

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched {

TSCHED_API void fail_if(Value condition, const std::string& message, Site site) {
  if (!detail::is_logical(condition.dtype()))
    detail::reject("fail_if", condition, site, "the condition is ", condition.type(), ", not bool");
  detail::GraphData& data = detail::data_of(condition.graph());
  const detail::Fault fault{data.inherited ? data.inherited->site : site, message};
  // Programs with the same check share its flag. But one line may check many tensors, and each needs a flag of its own.
  detail::ReadState flag;
  flag.key = to_string(fault);
  flag.role = detail::Role::fault;
  flag.fault = fault;
  for (int copy = 2; data.named.contains(detail::title_of(flag)); ++copy) flag.key = detail::cat(fault, " #", copy);
  const Value raised = data.declare(flag, {DType::i32}, site);
  assign(raised, maximum(raised, max(cast(condition, DType::i32, site), {}, site), site), site);
}

}  // namespace tsched

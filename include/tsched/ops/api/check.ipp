#pragma once

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched {

TSCHED_API void fail_if(Value condition, const std::string& message, Site site) {
  if (!detail::is_logical(condition.dtype()))
    detail::reject("fail_if", condition, site, "the condition is ", condition.type(), ", not bool");
  detail::GraphData& data = detail::data_of(condition.graph());
  std::string key = detail::cat(data.inherited ? data.inherited->site : site, ": ", message);
  // One line may check many tensors, and each check needs a flag of its own.
  while (data.named.contains(detail::cat(detail::ReadState::name, " '", key, "'"))) key += ' ';
  const Value raised = data.state(key, {DType::i32}, detail::Role::fault, {}, site);
  assign(raised, maximum(raised, max(cast(condition, DType::i32, site), {}, site), site), site);
}

}  // namespace tsched

#pragma once

#include <string>

#include "tsched/ops/reduce.hpp"

namespace tsched {

/// If the condition holds for any element in a run, that run changes no state, and the program's next read, wait or
/// call throws an Error with the message.
template <TensorLike X>
void fail_if(const X& condition, const std::string& message, Site site = Site::current()) {
  const Value test = condition;
  if (!detail::is_logical(test.dtype()))
    detail::reject("fail_if", test, site, "the condition is ", test.type(), ", not bool");
  detail::GraphData& data = detail::data_of(test.graph());
  std::string key = detail::cat(data.inherited ? data.inherited->site : site, ": ", message);
  // One line may check many tensors, and each check needs a flag of its own.
  while (data.named.contains(detail::cat(detail::ReadState::name, " '", key, "'"))) key += ' ';
  const Value raised = data.state(key, {DType::i32}, detail::Role::fault, {}, site);
  assign(raised, maximum(raised, max(cast(test, DType::i32, site), {}, site), site), site);
}

}  // namespace tsched

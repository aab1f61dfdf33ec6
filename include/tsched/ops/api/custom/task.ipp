#pragma once

#include <algorithm>
#include <cstddef>

#include "tsched/ops/api/custom/task.hpp"
#include "tsched/ops/api/overwrite.hpp"
#include "tsched/ops/custom/task.hpp"

namespace tsched::detail {

TSCHED_API Value add_empty(Graph& graph, const TensorType& type, Site site) { return emit(graph, Empty{}, type, site); }

TSCHED_API void TaskOperands::show(const Launch& at, const std::function<void(const Launch&)>& lambda) const {
  Signature types;
  std::vector<std::byte*> addresses;
  for (std::size_t i = 0; i < inputs; ++i) {
    types.inputs.push_back(at.types().inputs[i]);
    addresses.push_back(const_cast<std::byte*>(at.input_bytes(i).data()));
  }
  for (const std::size_t i : results) {
    types.results.push_back(at.types().results[i]);
    addresses.push_back(at.result_bytes(i).data());
  }
  lambda(Internal::make<Launch>(types, updates, addresses, static_cast<std::byte*>(at.workspace())));
}

TSCHED_API void add_task(Lambdas task, Values inputs, const Values& written, Site site) {
  if (!task.on_cuda && !task.on_host) fail(task.name, " at ", site, ": the task has no lambda");
  Traits& traits = task.traits;
  if (any_from(traits.frees, inputs.size()) || any_from(traits.keeps_inputs, inputs.size()) ||
      any_from(traits.keeps_results, written.size()) || any_from(traits.host_results, written.size())) {
    fail(task.name, " at ", site, ": its traits name an operand that it does not have");
  }
  traits.side_effect |= written.empty() && traits.updates.empty();
  task.operands = {inputs.size(), traits.updates};

  const std::size_t fresh = written.size() - std::ranges::count_if(written, has_contents);
  const Traits given = traits;
  traits.keeps_results = traits.host_results = {};
  Values filled;
  for (std::size_t i = 0; i < written.size(); ++i) {
    const bool is_kept = has_contents(written[i]);
    const std::size_t result = is_kept ? fresh + traits.updates.size() : filled.size();
    if (is_kept) traits.updates.add(inputs.size());
    (is_kept ? inputs : filled).push_back(written[i]);
    task.operands.results.push_back(result);
    if (given.keeps_results.contains(i)) traits.keeps_results.add(result);
    if (given.host_results.contains(i)) traits.host_results.add(result);
  }
  for (std::size_t i = 0; i < given.updates.size(); ++i) task.operands.results.push_back(fresh + i);
  for (const Value& x : filled) task.filled.push_back(x.type());

  const LocatedOp op = !task.on_host   ? LocatedOp(LambdaTask<true, false>{task}, site)
                       : !task.on_cuda ? LocatedOp(LambdaTask<false, true>{task}, site)
                                       : LocatedOp(LambdaTask<true, true>{task}, site);
  const Values results = op((inputs.empty() ? filled : inputs)[0].graph(), inputs);
  for (std::size_t i = 0; i < filled.size(); ++i) overwrite(filled[i], results[i], site);
}

}  // namespace tsched::detail

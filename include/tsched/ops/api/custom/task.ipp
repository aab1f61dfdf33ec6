#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

#include "tsched/ops/api/custom/task.hpp"
#include "tsched/ops/api/overwrite.hpp"
#include "tsched/ops/custom/task.hpp"

namespace tsched {
namespace detail {

TSCHED_API void TaskData::show(const Launch& at,
                               const std::function<void(const Launch&, std::span<const Layout>)>& call) const {
  Signature types;
  Positions updates;
  std::vector<std::byte*> addresses;
  std::vector<Layout> layouts;
  const auto add = [&](const TaskOperand& operand, std::vector<TensorType>& list) {
    std::byte* whole = operand.result ? at.result_bytes(*operand.result).data()
                                      : const_cast<std::byte*>(at.input_bytes(*operand.input).data());
    list.push_back({operand.dtype, dims_of(operand.layout.sizes)});
    addresses.push_back(whole + operand.layout.offset * bytes_of(operand.dtype));
    layouts.push_back(operand.layout);
  };
  for (const TaskOperand& operand : operands) add(operand, operand.use == Use::write ? types.results : types.inputs);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].use != Use::update) continue;
    updates.add(i);
    add(operands[i], types.results);
  }
  call(Internal::make<Launch>(types, updates, addresses, static_cast<std::byte*>(at.workspace())), layouts);
}

inline void check_task(const TaskName& name, const Traits& traits, const std::vector<TaskUse>& uses) {
  const auto refuse = [&](const auto&... parts) { fail(name.text, " at ", name.site, ": ", parts...); };
  const std::size_t written = std::ranges::count(uses, Use::write, &TaskUse::use);
  if (!traits.updates.empty()) refuse("a task names what it updates with ts::updates");
  if (any_from(traits.frees, uses.size() - written) || any_from(traits.keeps_inputs, uses.size() - written) ||
      any_from(traits.keeps_results, written) || any_from(traits.host_results, written)) {
    refuse("its traits name an operand that it does not have");
  }
  for (std::size_t i = 0; i < uses.size(); ++i) {
    const Value x = uses[i].tensor;
    if (!x || &x.graph() != &uses[0].tensor.graph()) refuse("a tensor is empty, or belongs to another graph");
    if (x.dtype() != uses[i].dtype) refuse("it takes ", x.type(), " for a tensor of ", uses[i].dtype);
    if (uses[i].is_strided && x.rank() > Strided<float>::most_axes)
      refuse(x.type(), " has too many axes for a Strided, which holds ", Strided<float>::most_axes);
    if (uses[i].use == Use::update && traits.frees.contains(i)) refuse("it cannot both update and free input ", i);
    if (uses[i].use != Use::read) check_writable(name.text, x, name.site);
  }
}

/// Whether the task need not be given the tensor: it has no contents, and all of it is written.
[[nodiscard]] inline bool is_made_by_task(const TaskUse& use) {
  GraphData& data = data_of(use.tensor.graph());
  const ValueId whole = data.base_of(use.tensor.id());
  return use.use == Use::write && data.type(whole).count() == use.tensor.type().count() &&
         data.producer(data.base_of(data.latest(whole).id())).op.as<Empty>() != nullptr;
}

TSCHED_API void add_task(const TaskName& name, const Lambdas& lambdas, const Traits& traits,
                         std::vector<TaskUse> uses) {
  if (!lambdas.on_cuda && !lambdas.on_host) fail(name.text, " at ", name.site, ": the task has no lambda");
  std::ranges::stable_partition(uses, [](const TaskUse& use) { return use.use != Use::write; });
  check_task(name, traits, uses);
  GraphData& data = data_of(uses[0].tensor.graph());

  Values made;
  std::vector<ValueId> changed;
  for (const TaskUse& use : uses) {
    const ValueId whole = data.base_of(use.tensor.id());
    if (is_made_by_task(use)) {
      made.push_back(use.tensor);
    } else if (use.use != Use::read && std::ranges::count(changed, whole) == 0) {
      changed.push_back(whole);
    }
  }

  TaskData task{name.text, std::make_shared<const Lambdas>(lambdas), traits};
  task.traits.side_effect |= made.empty() && changed.empty();
  Values inputs = data.values(changed);
  Types types;
  for (const TaskUse& use : uses) {
    TaskOperand& operand = task.operands.emplace_back(TaskOperand{use.use, use.dtype, use.is_strided});
    if (is_made_by_task(use)) {
      operand.result = types.size();
      types.push_back(use.tensor.type());
      continue;
    }
    operand.input = inputs.size();
    inputs.push_back(use.tensor);
    if (use.use != Use::read)
      operand.result = made.size() + (std::ranges::find(changed, data.base_of(use.tensor.id())) - changed.begin());
  }
  for (std::size_t i = 0; i < changed.size(); ++i) {
    task.traits.updates.add(i);
    types.push_back(data.type(changed[i]));
  }

  const Values results = data.add(task_op(std::move(task)), inputs, types, name.site);
  for (std::size_t i = 0; i < changed.size(); ++i) overwrite(inputs[i], results[made.size() + i], name.site);
  for (std::size_t i = 0; i < made.size(); ++i) overwrite(made[i], results[i], name.site);
}

}  // namespace detail

TSCHED_API Value empty(Graph& graph, const TensorType& type, Site site) {
  return detail::emit(graph, detail::Empty{}, type, site);
}

}  // namespace tsched

#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "tsched/graph/evaluate.hpp"
#include "tsched/plan/plan.hpp"

namespace tsched::detail {

/// How long a backend takes over a kernel, in microseconds, or nothing if it has no right way to run it.
using KernelTimer = std::function<std::optional<double>(const Kernel&)>;

/// Gives a kernel one more operand, in a packed buffer of its own.
inline void add_operand(Kernel& kernel, const TensorType& type) {
  kernel.operands.push_back({kernel.argument_bytes.size(), type.dtype, Layout::packed(type.sizes())});
  kernel.argument_bytes.push_back(type.bytes());
  kernel.traffic += type.bytes();
}

/// The kernel that a use of a library op would become, so that a backend can try it before it is in any plan.
/// The `packed_inputs` follow the others, and need not exist yet.
[[nodiscard]] inline Kernel library_kernel(const Op& op, const Values& inputs, const std::vector<TensorType>& results,
                                           const std::vector<TensorType>& packed_inputs = {}) {
  const GraphData& data = data_of(inputs[0].graph());
  Kernel kernel{.origin = data.inherited.value_or(Origin{.op = op.name()}), .op = op};
  std::vector<ValueId> buffers;
  std::vector<TensorType> types;
  for (const Value& input : inputs) {
    Access access = viewed(data, input.id());
    if (!access.layout || !op.accepts(*access.layout)) access = {input.id(), Layout::packed(input.type().sizes())};
    const auto argument = static_cast<std::size_t>(std::ranges::find(buffers, access.value) - buffers.begin());
    if (argument == buffers.size()) {
      buffers.push_back(access.value);
      kernel.argument_bytes.push_back(data.type(access.value).bytes());
    }
    kernel.operands.push_back({argument, input.dtype(), *access.layout});
    kernel.traffic += types.emplace_back(input.type()).bytes();
  }
  for (const TensorType& input : packed_inputs) add_operand(kernel, input);
  kernel.input_count = kernel.operands.size();
  for (const TensorType& result : results) add_operand(kernel, result);
  kernel.flops = op.flops(types, results[0]);
  return kernel;
}

}  // namespace tsched::detail

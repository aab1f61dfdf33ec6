#pragma once

#include <cstddef>
#include <string>

#include "tsched/cuda/indexing/scan.hpp"
#include "tsched/cuda/indexing/scatter.hpp"
#include "tsched/cuda/indexing/sort.hpp"
#include "tsched/cuda/indexing/sum_by_index.hpp"
#include "tsched/cuda/tuning/candidate.hpp"

namespace tsched::detail::cuda {

/// For an op of ops/indexing/kernels.hpp.
[[nodiscard]] inline Generated generate_indexing(const Kernel& kernel) {
  if (const auto* order = kernel.op->as<ArgSort>()) return generate_sort(*order, kernel);
  if (const auto* scan = kernel.op->as<TileScan>()) return generate_scan(*scan, kernel);
  if (const auto* update = kernel.op->as<UpdateSlice>()) return generate_update_slice(*update, kernel);
  return kernel.op->as<LastPlace>() != nullptr ? generate_last_place(kernel) : generate_sum_by_index(kernel);
}

/// The fields of an indexing op, for a kernel's key. Empty for other ops.
[[nodiscard]] inline std::string indexing_key(const Op& op) {
  if (const auto* order = op.as<ArgSort>()) return order->descending ? " descending" : "";
  if (const auto* scan = op.as<TileScan>()) return cat(" tile ", scan->tile);
  if (const auto* update = op.as<UpdateSlice>()) return cat(" axis ", update->axis);
  return "";
}

/// An input to update that the plan could not leave in place is first copied to its result.
[[nodiscard]] inline Candidate with_update_in_place(Candidate candidate, const Kernel& kernel) {
  if (!kernel.op->traits().updates.contains(0)) return candidate;
  const std::size_t from = kernel.operands.front().argument;
  const std::size_t to = kernel.operands.back().argument;
  const auto bytes = static_cast<std::size_t>(kernel.argument_bytes[to]);
  candidate.launch = [from, to, bytes, in_place = candidate.launch](const Arguments& at, Launcher launcher) {
    if (at.buffers[to] != at.buffers[from])
      check(cudaMemcpyAsync(at.buffers[to], at.buffers[from], bytes, cudaMemcpyDefault, launcher.stream),
            "copy an operand");
    in_place(at, launcher);
  };
  return candidate;
}

}  // namespace tsched::detail::cuda

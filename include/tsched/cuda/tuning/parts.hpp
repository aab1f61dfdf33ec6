#pragma once

// A kernel that holds a product and a region is checked against those two, run one after the other.

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "tsched/cuda/tuning/candidate.hpp"

namespace tsched::detail::cuda {

struct KernelPart {
  /// Its arguments are numbered as if it had never been fused, so that it is tuned only once.
  Kernel kernel{};
  /// For each of them, the whole kernel's.
  std::vector<std::size_t> arguments{};
};

/// The product, and then the region.
[[nodiscard]] inline std::array<KernelPart, 2> kernel_parts(const Kernel& whole) {
  const KernelOperand& result = whole.operands.back();
  const std::int64_t result_bytes = product(result.layout.sizes) * bytes_of(result.dtype);
  std::array<KernelPart, 2> parts{{{{.origin = whole.origin,
                                     .op = whole.op,
                                     .operands = whole.operands,
                                     .input_count = whole.input_count,
                                     .flops = whole.flops}},
                                   {{.origin = whole.origin, .regions = whole.regions}}}};
  const auto take = [&](KernelPart& part, std::size_t& argument) {
    const auto place = static_cast<std::size_t>(std::ranges::find(part.arguments, argument) - part.arguments.begin());
    if (place == part.arguments.size()) {
      part.arguments.push_back(argument);
      part.kernel.traffic += part.kernel.argument_bytes.emplace_back(
          argument == result.argument ? result_bytes : whole.argument_bytes[argument]);
    }
    argument = place;
  };
  for (KernelOperand& operand : parts[0].kernel.operands) take(parts[0], operand.argument);
  for (const bool written : {false, true}) {
    for (Region::Slot& slot : parts[1].kernel.regions[0].slots) {
      if (slot.written == written) take(parts[1], slot.argument);
    }
  }
  return parts;
}

/// Runs the parts' candidates in turn. A product that is no argument lies at the start of the workspace.
[[nodiscard]] inline Candidate in_turn(const Kernel& whole, const std::array<Candidate, 2>& candidates) {
  const std::array<KernelPart, 2> parts = kernel_parts(whole);
  const std::int64_t scratch = whole.scratch_bytes();
  const auto launch = [=](Arguments arguments, Launcher launcher) {
    arguments.buffers.push_back(arguments.workspace);
    for (const std::size_t i : {0, 1}) {
      Arguments own{.workspace = arguments.workspace + scratch};
      for (const std::size_t argument : parts[i].arguments) own.buffers.push_back(arguments.buffers[argument]);
      candidates[i].launch(own, launcher);
    }
  };
  return {"unfused", scratch + std::max(candidates[0].workspace, candidates[1].workspace), launch};
}

}  // namespace tsched::detail::cuda

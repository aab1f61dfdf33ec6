#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "tsched/plan/plan.hpp"

namespace tsched::detail {

/// The least bytes that a region moves, while its slots name buffers.
[[nodiscard]] inline std::int64_t traffic_of(const Region& region, const std::vector<algo::Buffer>& buffers) {
  const std::int64_t steps = region.stencil ? region.stencil->down.step * region.stencil->across.step : 1;
  std::int64_t bytes = 0;
  for (const Region::Slot& slot : region.slots)
    bytes += std::min(region.elements() * steps * bits_of(slot.dtype) / 8, buffers[slot.argument].bytes);
  return bytes;
}

/// A task with its kernel, while the plan is put together. Each `argument` in the kernel is still a buffer's number.
struct Job {
  algo::Task task{};
  Kernel kernel{};
  /// It depends on a gradient.
  bool seeded = false;
  /// If its region takes several points at a time, the same with one, as an epilogue takes them.
  std::optional<Region> pointwise{};

  [[nodiscard]] bool is_backward() const { return seeded || kernel.origin.phase != Phase::forward; }

  /// For each input that an op updates in place, its buffer and its result's.
  [[nodiscard]] std::vector<std::pair<std::size_t, std::size_t>> updates() const {
    std::vector<std::pair<std::size_t, std::size_t>> pairs;
    const Positions updated = kernel.op ? kernel.op->traits().updates : Positions{};
    for (std::size_t input = kernel.input_count, result = kernel.operands.size(); input-- > 0;) {
      if (updated.contains(input))
        pairs.emplace_back(kernel.operands[input].argument, kernel.operands[--result].argument);
    }
    return pairs;
  }

  void use(std::size_t buffer, bool written) {
    std::vector<std::size_t>& list = written ? task.writes : task.reads;
    if (std::ranges::find(list, buffer) == list.end()) list.push_back(buffer);
  }

  void add(Region region) {
    for (const Region::Slot& slot : region.slots) use(slot.argument, slot.written);
    kernel.regions.push_back(std::move(region));
  }

  /// Takes on the regions of another fused job, so that one launch runs both. Neither may depend on the other.
  void absorb(Job other) {
    kernel.traffic += other.kernel.traffic;
    kernel.provenance.fused_bytes += other.kernel.provenance.fused_bytes;
    kernel.provenance.parameter.clear();
    for (const Origin& op : other.kernel.provenance.ops) kernel.provenance.add(op);
    kernel.accounts.insert(kernel.accounts.end(), other.kernel.accounts.begin(), other.kernel.accounts.end());
    task.rerun = std::max(task.rerun, other.task.rerun);
    seeded = seeded || other.seeded;
    for (Region& region : other.kernel.regions) add(std::move(region));
  }

  /// Its kernel, with argument numbers in place of buffers.
  [[nodiscard]] Kernel numbered(const std::vector<algo::Buffer>& buffers) const {
    Kernel result = kernel;
    std::vector<std::size_t> arguments = task.reads;
    arguments.insert(arguments.end(), task.writes.begin(), task.writes.end());
    const auto renumber = [&](std::size_t& buffer) {
      buffer = std::ranges::find(arguments, buffer) - arguments.begin();
    };
    for (KernelOperand& operand : result.operands) renumber(operand.argument);
    for (Region& region : result.regions) {
      for (Region::Slot& slot : region.slots) renumber(slot.argument);
    }
    for (const std::size_t buffer : arguments) result.argument_bytes.push_back(buffers[buffer].bytes);
    return result;
  }

  /// Whether the buffer `write` may share the bytes of the buffer `read`.
  [[nodiscard]] bool can_overwrite(std::size_t read, std::size_t write) const {
    if (kernel.op && kernel.regions.empty()) {
      return std::ranges::count(updates(), std::pair(read, write)) == 1 &&
             std::ranges::count(kernel.operands, read, &KernelOperand::argument) == 1;
    }
    const auto is_shared = [&](const KernelOperand& operand) {
      return operand.argument == read || operand.argument == write;
    };
    if (std::ranges::any_of(kernel.operands, is_shared)) return false;
    for (const Region& region : kernel.regions) {
      std::vector<int> readers;
      std::vector<int> writers;
      for (int slot = 0; slot < std::ssize(region.slots); ++slot) {
        if (region.slots[slot].argument == read) readers.push_back(slot);
        if (region.slots[slot].argument == write) writers.push_back(slot);
      }
      if (readers.empty()) continue;
      if (readers.size() != 1 || writers.size() != 1 || !may_overwrite(region, readers[0], writers[0])) return false;
    }
    return true;
  }
};

}  // namespace tsched::detail

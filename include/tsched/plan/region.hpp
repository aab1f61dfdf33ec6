#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tsched/formula/scalar.hpp"

namespace tsched::detail {

/// A fused kernel, as every backend receives it: scalar code over three loop variables.
///
///     for each (outer, inner):        one "lane"
///       for each stage:
///         compute and store what is per lane, from the totals so far
///         for each row:               one "sweep"
///           compute and store what is per element, and add to this sweep's totals
///
/// Neighbours in memory differ in `inner`, or in `row` if there is only one inner.
struct Region {
  enum Variable : std::uint8_t { outer_variable, row_variable, inner_variable };

  struct Slot {
    /// Which of the kernel's arguments it is.
    std::size_t argument = 0;
    DType dtype = DType::f32;
    bool written = false;
  };

  struct Store {
    int slot = 0;
    int offset = 0;
    int value = 0;
    int stage = 0;
    bool per_element = false;
  };

  std::int64_t outer = 1;
  std::int64_t rows = 1;
  std::int64_t inner = 1;
  /// How many elements of the domain the code computes for each row of a lane.
  std::int64_t points = 1;
  DType index_type = DType::i32;
  /// A reduction's `immediate` is the sweep that adds it up.
  std::vector<Instruction> code{};
  std::vector<Slot> slots{};
  std::vector<Store> stores{};

  [[nodiscard]] std::int64_t lanes() const { return outer * inner; }
  [[nodiscard]] std::int64_t elements() const { return lanes() * rows * points; }

  /// The instructions that the roots need, in order. A reduction's total is taken as given.
  [[nodiscard]] std::vector<int> cone(const std::vector<int>& roots, const std::vector<bool>& given = {}) const {
    std::vector<bool> needed(code.size());
    for (const int root : roots) needed[root] = true;
    std::vector<int> ids;
    for (int id = static_cast<int>(code.size()); id-- > 0;) {
      if (!needed[id]) continue;
      ids.push_back(id);
      if (is_reduction(code[id].opcode) || (!given.empty() && given[id])) continue;
      for (const int arg : code[id].args) {
        if (arg >= 0) needed[arg] = true;
      }
    }
    std::ranges::reverse(ids);
    return ids;
  }
};

/// One stage of a region, and the sweep after it.
struct Stage {
  std::vector<Region::Store> lane_stores{};
  std::vector<Region::Store> element_stores{};
  std::vector<int> reductions{};
  /// What is computed for each element, and the per-lane values that it reads.
  std::vector<int> element_code{};
  std::vector<int> invariants{};

  [[nodiscard]] bool sweeps() const { return !element_stores.empty() || !reductions.empty(); }

  [[nodiscard]] static std::vector<int> operands(const std::vector<Region::Store>& stores) {
    std::vector<int> ids;
    for (const Region::Store& store : stores) ids.insert(ids.end(), {store.offset, store.value});
    return ids;
  }
};

[[nodiscard]] inline std::vector<Stage> stages_of(const Region& region) {
  std::vector<Stage> stages(1);
  const auto at = [&](std::size_t stage) -> Stage& {
    if (stage >= stages.size()) stages.resize(stage + 1);
    return stages[stage];
  };
  for (const Region::Store& store : region.stores) {
    (store.per_element ? at(store.stage).element_stores : at(store.stage).lane_stores).push_back(store);
  }
  std::vector<bool> per_lane;
  for (const Instruction& instruction : region.code) {
    const bool reduces = is_reduction(instruction.opcode);
    if (reduces) at(instruction.immediate).reductions.push_back(static_cast<int>(per_lane.size()));
    const bool is_row = instruction.opcode == Opcode::variable && instruction.immediate == Region::row_variable;
    per_lane.push_back(reduces || (!is_row && std::ranges::all_of(instruction.args,
                                                                  [&](int arg) { return arg < 0 || per_lane[arg]; })));
  }
  for (Stage& stage : stages) {
    std::vector<int> roots = Stage::operands(stage.element_stores);
    for (const int reduction : stage.reductions) roots.push_back(region.code[reduction].args[0]);
    for (const int id : region.cone(roots, per_lane))
      (per_lane[id] ? stage.invariants : stage.element_code).push_back(id);
  }
  return stages;
}

/// Whether `write` may lie in the bytes of `read`: each element is read only by the thread that overwrites it, first.
[[nodiscard]] inline bool may_overwrite(const Region& region, int read, int write) {
  const auto store = std::ranges::find(region.stores, write, &Region::Store::slot);
  const DType type = region.slots[read].dtype;
  if (type == DType::bit || bits_of(type) != bits_of(region.slots[write].dtype)) return false;
  const auto reads = [&](int id) {
    return region.code[id].opcode == Opcode::load && region.code[id].immediate == read;
  };
  for (int id = 0; id < std::ssize(region.code); ++id) {
    const auto replaces = [&](const Region::Store& own) {
      return own.slot == write && own.offset == region.code[id].args[0];
    };
    if (reads(id) && std::ranges::none_of(region.stores, replaces)) return false;
  }
  const std::vector<Stage> stages = stages_of(region);
  for (int k = 0; k < std::ssize(stages); ++k) {
    const bool for_lanes = std::ranges::any_of(region.cone(Stage::operands(stages[k].lane_stores)), reads);
    const bool for_elements = std::ranges::any_of(stages[k].element_code, reads) ||
                              std::ranges::any_of(region.cone(stages[k].invariants), reads);
    if ((k > store->stage && (for_lanes || for_elements)) || (for_elements && !store->per_element)) return false;
  }
  return true;
}

}  // namespace tsched::detail

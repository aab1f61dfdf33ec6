#pragma once

#include "tsched/plan/region.hpp"

namespace tsched::detail {

TSCHED_API std::vector<Stage> stages_of(const Region& region) {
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
    const bool is_row = instruction.opcode == Opcode::variable && instruction.immediate != Region::outer_variable &&
                        instruction.immediate != Region::inner_variable;
    per_lane.push_back(reduces || (!is_row && std::ranges::all_of(instruction.args,
                                                                  [&](int arg) { return arg < 0 || per_lane[arg]; })));
  }
  for (Stage& stage : stages) {
    std::vector<int> roots = Stage::operands(stage.element_stores);
    for (const int reduction : stage.reductions) roots.push_back(region.code[reduction].args[0]);
    for (const int id : region.cone(roots, per_lane))
      (per_lane[id] ? stage.invariants : stage.element_code).push_back(id);
  }
  if (region.stencil) {
    Stage& first = stages[0];
    for (const int id : region.cone({region.stencil->source}, per_lane))
      (per_lane[id] ? first.invariants : first.source_code).push_back(id);
    std::ranges::sort(first.invariants);
    first.invariants.erase(std::ranges::unique(first.invariants).begin(), first.invariants.end());
  }
  return stages;
}

TSCHED_API Region copy_region(std::size_t from, std::size_t to, const TensorType& type, DType index_type) {
  return {.rows = type.elements(),
          .index_type = index_type,
          .code = {{.opcode = Opcode::variable, .type = index_type, .immediate = Region::row_variable},
                   {.opcode = Opcode::load, .type = type.dtype, .args = {0, -1, -1}}},
          .slots = {{from, type.dtype, false}, {to, type.dtype, true}},
          .stores = {{.slot = 1, .offset = 0, .value = 1, .per_element = true}}};
}

TSCHED_API bool may_overwrite(const Region& region, int read, int write) {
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

#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tsched/cuda/codegen/expressions.hpp"

namespace tsched::detail::cuda {

/// A region with a stencil, sorted into the parts of its kernel. No tiling changes these.
struct StencilCode {
  /// What is computed for each element of the source, or for each row of the region.
  struct Phase {
    std::vector<int> roots{};
    /// Loads that are copied to shared memory a tile ahead, and the bytes that one element of them all takes there.
    std::vector<int> copied{};
    double copied_bytes = 0;
    /// Loads that are the same for a whole image.
    std::vector<int> per_image{};
    /// The tabled values that it reads.
    std::vector<int> tabled{};
    /// About how many instructions an element takes.
    double work = 0;
  };

  explicit StencilCode(const Region& whole) : region(&whole), is_tabled(whole.code.size()) {
    const std::vector<Stage> stages = stages_of(whole);
    sweep = stages[0];
    for (const Stage& stage : stages)
      lane_stores.insert(lane_stores.end(), stage.lane_stores.begin(), stage.lane_stores.end());
    for (const Instruction& each : whole.code) {
      const auto inherited = [&](const std::vector<bool>& flags) {
        return std::ranges::any_of(each.args, [&](int arg) { return arg >= 0 && flags[arg]; });
      };
      from_memory_.push_back(each.opcode == Opcode::load || inherited(from_memory_));
      per_pixel_.push_back((each.opcode == Opcode::variable && each.immediate >= Region::line_variable) ||
                           inherited(per_pixel_));
    }
    for (const int id : sweep.invariants) {
      is_tabled[id] = from_memory_[id];
      if (is_tabled[id]) tabled.push_back(id);
    }
    run = 128 / bits_of(source_type());
    while (whole.inner % run != 0) run /= 2;

    std::vector<int> roots = Stage::operands(sweep.element_stores);
    for (const int id : sweep.reductions) roots.push_back(whole.code[id].args[0]);
    source = phase_of({whole.stencil->source}, sweep.source_code);
    rows = phase_of(roots, sweep.element_code);
    // A product is added to its total by the same instruction.
    for (const int id : sweep.reductions) rows.work += is_product(whole.code[id].args[0]) ? 0 : 1;

    for (const int id : whole.cone(Stage::operands(lane_stores), is_tabled)) {
      if (is_tabled[id] && whole.code[id].opcode != Opcode::load && arithmetic_type(whole.code[id].type) == DType::f32)
        carried.push_back(id);
    }
  }

  [[nodiscard]] DType source_type() const { return region->code[region->stencil->source].type; }
  [[nodiscard]] DType stored_type(int load) const { return region->slots[region->code[load].immediate].dtype; }

  [[nodiscard]] bool is_product(int id) const {
    return region->code[id].opcode == Opcode::multiply && region->code[id].type == DType::f32;
  }

  /// Whether a sum's terms are products with taps, as those of a filter's gradient are.
  [[nodiscard]] bool sums_taps(int reduction) const {
    const int term = region->code[reduction].args[0];
    return is_product(term) && region->code[region->code[term].args[0]].opcode == Opcode::variable;
  }

  /// Whether it is a load whose address is known before any other load ends.
  [[nodiscard]] bool is_early_load(int id) const {
    const Instruction& load = region->code[id];
    return load.opcode == Opcode::load &&
           std::ranges::none_of(load.args, [&](int arg) { return arg >= 0 && from_memory_[arg]; });
  }

  const Region* region;
  Stage sweep;
  std::vector<Region::Store> lane_stores;
  /// Values of a lane that come from memory. A block computes them once, into tables in shared memory.
  std::vector<int> tabled;
  std::vector<bool> is_tabled;
  /// Those of them that the second launch takes from the workspace, such as the pivot of a norm's moments.
  std::vector<int> carried;
  /// The neighbouring lanes that a thread copies and stages together: 16 bytes, if the channels allow.
  int run = 1;
  Phase source;
  Phase rows;

 private:
  [[nodiscard]] Phase phase_of(const std::vector<int>& roots, const std::vector<int>& ids) const {
    Phase phase{roots};
    std::string unused;
    const ScopeWriter scope(*region, run, unused);
    for (const int id : ids) {
      phase.work += work_of(region->code[id]);
      if (!is_early_load(id)) continue;
      if (!per_pixel_[id] && scope.is_single_load(id)) {
        phase.per_image.push_back(id);
      } else if (scope.is_vector_load(id) && run * bits_of(stored_type(id)) >= 8) {
        phase.copied.push_back(id);
        phase.copied_bytes += bits_of(stored_type(id)) / 8.0;
      }
    }
    phase.tabled = region->cone(roots, is_tabled);
    std::erase_if(phase.tabled, [&](int id) { return !is_tabled[id]; });
    return phase;
  }

  /// Threads share their index arithmetic between lanes, and a 16-bit real widens for nothing.
  [[nodiscard]] static double work_of(const Instruction& each) {
    if (is_integer(each.type) || each.opcode == Opcode::variable) return 0;
    if (each.opcode == Opcode::convert) return each.type == DType::f32 ? 0 : 1;
    if (each.opcode == Opcode::exp2 || each.opcode == Opcode::reciprocal) return 2;
    return each.opcode == Opcode::divide || (each.opcode >= Opcode::exp && each.opcode <= Opcode::cos) ? 10 : 1;
  }

  std::vector<bool> from_memory_;
  std::vector<bool> per_pixel_;
};

}  // namespace tsched::detail::cuda

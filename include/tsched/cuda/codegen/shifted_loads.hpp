#pragma once

// A stencil reads one tensor at several constant distances from each point. Neighbouring points then share loads.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/plan/region.hpp"

namespace tsched::detail::cuda {

/// How many elements load `to` lies after load `from`, if both read one tensor and that is a constant.
[[nodiscard]] inline std::optional<std::int64_t> distance_between(const Region& region, int from, int to) {
  // The index algebra adds an offset's constant last.
  const auto parts = [&](int load) -> std::pair<int, std::int64_t> {
    const int id = region.code[load].args[0];
    const Instruction& offset = region.code[id];
    if (offset.opcode != Opcode::add || region.code[offset.args[1]].opcode != Opcode::constant) return {id, 0};
    return {offset.args[0], region.code[offset.args[1]].immediate};
  };
  if (region.code[from].immediate != region.code[to].immediate || parts(from).first != parts(to).first)
    return std::nullopt;
  return parts(to).second - parts(from).second;
}

/// Whether guard `b` surely holds where `a` does. -1 is no guard.
[[nodiscard]] inline bool implies(const Region& region, int a, int b) {
  if (b < 0 || a == b) return true;
  const auto is_conjunction = [&](int id) { return id >= 0 && region.code[id].opcode == Opcode::logical_and; };
  if (is_conjunction(b))
    return implies(region, a, region.code[b].args[0]) && implies(region, a, region.code[b].args[1]);
  return is_conjunction(a) &&
         (implies(region, region.code[a].args[0], b) || implies(region, region.code[a].args[1], b));
}

/// A load that is not aligned, but whose elements are mostly those of a vector load.
struct ShiftedLoad {
  int id = 0;
  int aligned = 0;
  std::int64_t distance = 0;
};

[[nodiscard]] inline std::optional<ShiftedLoad> as_shifted(const Region& region, int id,
                                                           const std::vector<int>& vector_loads, int vector) {
  std::optional<ShiftedLoad> nearest;
  for (const int aligned : vector_loads) {
    const std::optional<std::int64_t> distance = distance_between(region, aligned, id);
    if (distance && std::abs(*distance) < (nearest ? std::abs(nearest->distance) : vector) &&
        implies(region, region.code[id].args[1], region.code[aligned].args[1])) {
      nearest = {id, aligned, *distance};
    }
  }
  return nearest;
}

/// If the rows are the points of a grid, and these loads reach from one of its lines to another, a line's length.
[[nodiscard]] inline std::optional<std::int64_t> stencil_line(const Region& region, const std::vector<int>& loads) {
  std::int64_t line = region.rows;
  for (const Instruction& each : region.code) {
    if (each.opcode != Opcode::divide && each.opcode != Opcode::remainder) continue;
    const Instruction& dividend = region.code[each.args[0]];
    const Instruction& divisor = region.code[each.args[1]];
    if (dividend.opcode == Opcode::variable && dividend.immediate == Region::row_variable &&
        divisor.opcode == Opcode::constant) {
      line = std::min(line, divisor.immediate);
    }
  }
  const auto leaves_line = [&](int from) {
    return std::ranges::any_of(loads, [&](int to) { return distance_between(region, from, to).value_or(0) >= line; });
  };
  return line < region.rows && std::ranges::any_of(loads, leaves_line) ? std::optional(line) : std::nullopt;
}

}  // namespace tsched::detail::cuda

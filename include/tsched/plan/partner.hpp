#pragma once

// Rotary positions read each element of a product together with one other in its row, its *partner*. Where the two
// columns differ in one bit, a tile that is wide enough holds both.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "tsched/plan/epilogue.hpp"
#include "tsched/plan/region_editor.hpp"

namespace tsched::detail {

/// Runs a head's index arithmetic for one column and any row.
class ColumnProbe {
 public:
  explicit ColumnProbe(const Region& head) : head_(&head), values_(head.code.size()), needed_(head.code.size()) {}

  void move_to(std::int64_t column) {
    for (std::size_t id = 0; id < values_.size(); ++id) values_[id] = value_of(head_->code[id], column);
    std::fill(needed_.begin(), needed_.end(), false);
    for (const int id : Stage::operands(head_->stores)) needed_[id] = true;
    for (std::size_t id = values_.size(); id-- > 0;) {
      const auto [opcode, type, args, immediate] = head_->code[id];
      if (opcode == Opcode::load && args[1] >= 0 && constant(args[1]) == 0) needed_[id] = false;
      const std::optional<std::int64_t> test = opcode == Opcode::select ? constant(args[0]) : std::nullopt;
      for (std::size_t i = 0; i < args.size() && args[i] >= 0 && needed_[id]; ++i) {
        if (!test || i == (*test != 0 ? 1 : 2)) needed_[args[i]] = true;
      }
    }
  }

  /// Whether a store can depend on it there.
  [[nodiscard]] bool needs(int id) const { return needed_[id]; }

  /// The column at which a load reads a matrix like the product, if it stays in its row.
  [[nodiscard]] std::optional<std::int64_t> column_of(int load) const {
    const std::optional<Affine> offset = values_[head_->code[load].args[0]];
    const bool stays = offset && offset->slope == head_->inner && offset->value >= 0 && offset->value < head_->inner;
    return stays ? std::optional(offset->value) : std::nullopt;
  }

 private:
  /// slope * row + value
  struct Affine {
    std::int64_t value = 0;
    std::int64_t slope = 0;
  };

  [[nodiscard]] std::optional<std::int64_t> constant(int id) const {
    return values_[id] && values_[id]->slope == 0 ? std::optional(values_[id]->value) : std::nullopt;
  }

  /// A user's integers may wrap, so large ones count as unknown.
  [[nodiscard]] std::optional<Affine> value_of(const Instruction& each, std::int64_t column) const {
    const bool is_index = each.type == head_->index_type || each.type == DType::boolean;
    const std::optional<Affine> x = is_index ? result_of(each, column) : std::nullopt;
    const auto is_small = [](std::int64_t n) { return n > -(1 << 30) && n < 1 << 30; };
    return x && is_small(x->value) && is_small(x->slope) ? x : std::nullopt;
  }

  [[nodiscard]] std::optional<Affine> result_of(const Instruction& each, std::int64_t column) const {
    const auto [first, second, unused] = each.args;
    if (each.opcode == Opcode::constant) return Affine{each.immediate};
    if (each.opcode == Opcode::variable) return each.immediate == Region::row_variable ? Affine{0, 1} : Affine{column};
    if (each.opcode == Opcode::logical_not && constant(first)) return Affine{constant(first) == 0 ? 1 : 0};
    if (each.opcode == Opcode::logical_and && (constant(first) == 0 || constant(second) == 0)) return Affine{};
    if (second < 0 || !values_[first] || !values_[second]) return std::nullopt;
    const Affine a = *values_[first];
    const Affine b = *values_[second];
    if (each.opcode == Opcode::add) return Affine{a.value + b.value, a.slope + b.slope};
    if (b.slope != 0) return std::nullopt;
    if (each.opcode == Opcode::multiply) return Affine{a.value * b.value, a.slope * b.value};
    if (each.opcode == Opcode::less && a.slope == 0) return Affine{a.value < b.value ? 1 : 0};
    if (each.opcode == Opcode::logical_and) return Affine{1};
    // The quotient must be the same for all rows.
    const std::int64_t last = a.value + a.slope * (head_->rows - 1);
    if (a.value < 0 || last < 0 || b.value <= 0 || a.value / b.value != last / b.value) return std::nullopt;
    if (each.opcode == Opcode::divide) return Affine{a.value / b.value};
    return each.opcode == Opcode::remainder ? std::optional(Affine{a.value % b.value, a.slope}) : std::nullopt;
  }

  const Region* head_;
  std::vector<std::optional<Affine>> values_;
  std::vector<bool> needed_;
};

/// Leaves the head of an epilogue with no totals two loads of the product: the element and its partner. Nothing if it
/// needs any other.
[[nodiscard]] inline std::optional<Epilogue> with_partner(const Epilogue& epilogue) {
  const Region& head = epilogue.head;
  const Instruction& own = head.code[epilogue.product];
  std::vector<int> others;
  for (int id = 0; id < std::ssize(head.code); ++id) {
    if (id != epilogue.product && head.code[id].opcode == Opcode::load && head.code[id].immediate == own.immediate)
      others.push_back(id);
  }
  std::set<int> reads_own;
  std::uint64_t bit = 0;
  ColumnProbe probe(head);
  for (std::int64_t column = 0; column < head.inner; ++column) {
    probe.move_to(column);
    for (const int id : others) {
      if (!probe.needs(id)) continue;
      const std::optional<std::int64_t> read = probe.column_of(id);
      if (read == column) reads_own.insert(id);
      if (read) bit |= static_cast<std::uint64_t>(*read) ^ static_cast<std::uint64_t>(column);
      if (!read || std::popcount(bit) > 1) return std::nullopt;
    }
  }
  const auto distance = static_cast<std::int64_t>(std::max<std::uint64_t>(bit, 1));
  if (head.inner % (2 * distance) != 0) return std::nullopt;

  RegionEditor edit(head);
  const Scalar element = edit(epilogue.product);
  const Scalar place = edit(own.args[0]);
  const auto integer = [&](std::int64_t n) { return record_integer(edit.code(), n, head.index_type); };
  const Scalar is_first = binary(Opcode::remainder, place, integer(2 * distance)) < integer(distance);
  Instruction load = instruction_of(element);
  load.args[0] = id_of(where(is_first, place + integer(distance), place - integer(distance)));
  const Scalar partner = record(edit.code(), load);
  edit.replace = [&](int id) -> std::optional<Scalar> {
    if (!std::ranges::binary_search(others, id)) return std::nullopt;
    const auto [offset, guard, unused] = head.code[id].args;
    const Scalar value = reads_own.contains(id) ? where(equal(edit(offset), place), element, partner) : partner;
    return guard < 0 ? value : where(edit(guard), value, record_constant(edit.code(), 0, own.type));
  };
  for (const Region::Store& store : head.stores) edit.keep(store);
  return Epilogue{.head = std::move(edit).finish(),
                  .product = id_of(element),
                  .partner = Epilogue::Partner{id_of(partner), distance}};
}

}  // namespace tsched::detail

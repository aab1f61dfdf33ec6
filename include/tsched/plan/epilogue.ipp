#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "tsched/formula/index.hpp"
#include "tsched/plan/epilogue.hpp"
#include "tsched/plan/partner.hpp"
#include "tsched/plan/region_editor.hpp"

namespace tsched::detail {

[[nodiscard]] inline bool loads_argument(const Region& region, int id, std::size_t argument) {
  return region.code[id].opcode == Opcode::load && region.slots[region.code[id].immediate].argument == argument;
}

/// For each instruction, whether it reads the argument with no reduction between.
[[nodiscard]] inline std::vector<bool> readers_of(const Region& region, std::size_t argument) {
  std::vector<bool> reads;
  for (const Instruction& each : region.code) {
    const bool passes_on =
        !is_reduction(each.opcode) && std::ranges::any_of(each.args, [&](int arg) { return arg >= 0 && reads[arg]; });
    reads.push_back(passes_on || loads_argument(region, static_cast<int>(reads.size()), argument));
  }
  return reads;
}

[[nodiscard]] inline bool is_in_first_sweep(const Region::Store& store) {
  return store.per_element && store.stage == 0;
}

/// A norm takes its moments about a sample of the product, which does not exist before the first sweep ends. Moments
/// about zero need no sample, and in f64 they keep all the digits that 16-bit elements have.
[[nodiscard]] inline Region with_moments_about_zero(const Region& region, std::size_t product) {
  const std::vector<bool> reads = readers_of(region, product);
  const Stage first = stages_of(region)[0];
  RegionEditor edit(region);
  const auto total = [&](Scalar term) {
    return record(edit.code(), {Opcode::reduce_sum, DType::f64, {id_of(term.to(DType::f64)), -1, -1}});
  };
  edit.replace = [&](int id) -> std::optional<Scalar> {
    const Instruction& sum = region.code[id];
    if (sum.opcode != Opcode::reduce_sum || sum.immediate != 0) return std::nullopt;
    const Instruction& term = region.code[sum.args[0]];
    const bool is_square = term.opcode == Opcode::multiply && term.args[0] == term.args[1];
    const Instruction& distance = is_square ? region.code[term.args[0]] : term;
    if (distance.opcode != Opcode::subtract) return std::nullopt;
    const auto [element, sample, unused] = distance.args;
    const int narrow = region.code[element].opcode == Opcode::convert && region.code[element].type == DType::f32
                           ? region.code[element].args[0]
                           : element;
    if (!is_half(region.code[narrow].type) || !reads[sample] || !std::ranges::binary_search(first.invariants, sample))
      return std::nullopt;
    const Scalar x = edit(narrow);
    const Scalar pivot = edit(sample).to(DType::f64);
    const Scalar moved = total(x) - pivot * static_cast<double>(region.rows);
    return (is_square ? total(x * x) - pivot * (total(x) + moved) : moved).to(sum.type);
  };
  for (const Region::Store& store : region.stores) edit.keep(store);
  return std::move(edit).finish();
}

/// What a region computes after its first sweep, where `stored` are read back and not computed again.
[[nodiscard]] inline std::vector<int> later_code(const Region& region, const std::vector<Region::Store>& stored) {
  std::vector<bool> given(region.code.size());
  for (const Region::Store& store : stored) given[store.value] = true;
  std::vector<Region::Store> later = region.stores;
  std::erase_if(later, is_in_first_sweep);
  std::vector<int> roots = Stage::operands(later);
  for (const Instruction& each : region.code) {
    if (is_reduction(each.opcode) && each.immediate > 0) roots.push_back(each.args[0]);
  }
  std::vector<int> ids = region.cone(roots, given);
  std::erase_if(ids, [&](int id) { return given[id]; });
  return ids;
}

/// The region without its first sweep's stores. It reads back those of `stored` that come from the argument.
[[nodiscard]] inline Region after_stores(const Region& region, const std::vector<Region::Store>& stored,
                                         std::size_t argument) {
  const std::vector<bool> reads = readers_of(region, argument);
  RegionEditor edit(region);
  edit.replace = [&](int id) -> std::optional<Scalar> {
    const auto store = std::ranges::find(stored, id, &Region::Store::value);
    return reads[id] && store != stored.end() ? std::optional(edit.reload(*store)) : std::nullopt;
  };
  const Stage first = stages_of(region)[0];
  for (const int id : first.reductions) edit(id);
  for (Region::Store store : region.stores) {
    if (is_in_first_sweep(store)) continue;
    store.stage = std::max(store.stage, 1);
    edit.keep(store);
  }
  return std::move(edit).finish();
}

class EpilogueMaker {
 public:
  EpilogueMaker(const Region& region, const KernelOperand& result, bool is_kept)
      : argument_(result.argument),
        is_kept_(is_kept),
        had_f64_(std::ranges::count(region.code, DType::f64, &Instruction::type) > 0),
        columns_(result.layout.sizes.back()),
        rows_(product(result.layout.sizes) / columns_),
        region_(with_moments_about_zero(region, argument_)),
        stages_(stages_of(region_)),
        head_(region_),
        algebra_(head_.code(), region_.index_type) {}

  [[nodiscard]] std::optional<Epilogue> make() && {
    const Stage& first = stages_[0];
    const auto is_product = [&](int id) { return loads_argument(region_, id, argument_); };
    const auto loads = std::ranges::count_if(first.element_code, is_product);
    if (region_.points != 1 || region_.elements() != rows_ * columns_ || !has_totals_in_line() || loads == 0 ||
        (loads > 1 && stages_.size() > 1) || std::ranges::any_of(region_.cone(first.invariants), is_product)) {
      return std::nullopt;
    }
    const Index place = variable(Region::row_variable, rows_) * columns_ + variable(Region::inner_variable, columns_);
    const std::vector<std::optional<Index>> indices = indices_at(place);
    const auto own = std::ranges::find_if(first.element_code, [&](int id) {
      return is_product(id) && indices[region_.code[id].args[0]] == place && region_.code[id].args[1] < 0;
    });
    if (own == first.element_code.end()) return std::nullopt;
    const int load = *own;

    std::vector<Region::Store> stores = first.element_stores;
    if (const std::optional<int> value = left_in_place(load))
      stores.push_back({static_cast<int>(region_.code[load].immediate), region_.code[load].args[0], *value, 0, true});
    head_.replace = [&](int id) { return indices[id] ? std::optional(indices[id]->scalar()) : std::nullopt; };
    Epilogue epilogue{
        .product = id_of(head_(load)), .by_row = region_.inner == 1 && stages_.size() > 1, .sums_moments = !had_f64_};
    for (const int id : first.reductions) epilogue.totals.push_back(id_of(head_(id)));
    for (const Region::Store& store : stores) head_.keep(store);
    epilogue.head = std::move(head_).finish();
    epilogue.head.outer = 1;
    epilogue.head.rows = rows_;
    epilogue.head.inner = columns_;
    if (stages_.size() > 1) epilogue.tail = after_stores(region_, stores, argument_);
    return loads > 1 ? with_partner(epilogue) : epilogue;
  }

 private:
  Index variable(int number, std::int64_t extent) { return {algebra_, algebra_.variable(number, extent)}; }

  /// Lanes may be narrower than the product, where a convolution computes several pixels as one. A sweep that follows
  /// the totals of rows finds each row in cache, so it would gain nothing.
  [[nodiscard]] bool has_totals_in_line() const {
    if (stages_[0].reductions.empty()) return stages_.size() == 1 && stages_[0].lane_stores.empty();
    if (region_.inner == 1) return region_.rows == columns_ && stages_.size() == 2 && !stages_[1].sweeps();
    return region_.outer == 1 && region_.inner % 8 == 0 && columns_ % region_.inner == 0;
  }

  /// Each instruction that is index arithmetic, where the loop variables stand at this offset. They are simplified
  /// anew, which keeps neighbouring columns' accesses contiguous.
  std::vector<std::optional<Index>> indices_at(const Index& place) {
    const Coordinates variables = coordinates_of(place, {region_.outer, region_.rows, region_.inner});
    std::vector<std::optional<Index>> indices;
    const auto reach = [](const Index& x) { return std::max(std::fabs(x.bounds().low), std::fabs(x.bounds().high)); };
    // A user's integers may wrap, which the algebra's do not.
    const double most = region_.index_type == DType::i64 ? 0x1p60 : 0x1p31;
    const auto index_of = [&](const Instruction& each) -> std::optional<Index> {
      if (each.type != region_.index_type) return std::nullopt;
      if (each.opcode == Opcode::variable) return variables[each.immediate];
      if (each.opcode == Opcode::constant) return Index(algebra_, {each.immediate});
      if (each.args[1] < 0 || !indices[each.args[0]] || !indices[each.args[1]]) return std::nullopt;
      const Index& a = *indices[each.args[0]];
      const Index& b = *indices[each.args[1]];
      if (each.opcode == Opcode::add && reach(a) + reach(b) < most) return a + b;
      const std::int64_t number = b.form().constant;
      if (!b.form().terms.empty()) return std::nullopt;
      if (each.opcode == Opcode::multiply && reach(a) * reach(b) < most) return a * number;
      if (a.bounds().low < 0 || number <= 0) return std::nullopt;
      if (each.opcode == Opcode::divide) return a / number;
      return each.opcode == Opcode::remainder ? std::optional(a % number) : std::nullopt;
    };
    for (const Instruction& each : region_.code) indices.push_back(index_of(each));
    return indices;
  }

  /// What the head leaves in the product's own memory. For the tail alone, that is the last value that it can go on
  /// from, since it then has the least to load.
  [[nodiscard]] std::optional<int> left_in_place(int load) const {
    if (is_kept_) return load;
    std::vector<Region::Store> stores = stages_[0].element_stores;
    const auto is_enough = [&] {
      return std::ranges::none_of(later_code(region_, stores),
                                  [&](int id) { return loads_argument(region_, id, argument_); });
    };
    if (is_enough()) return std::nullopt;
    stores.emplace_back();
    const std::vector<int>& computed = stages_[0].element_code;
    for (std::size_t i = computed.size(); i-- > 0;) {
      stores.back().value = computed[i];
      if (region_.code[computed[i]].type == region_.code[load].type && is_enough()) return computed[i];
    }
    return load;
  }

  std::size_t argument_;
  bool is_kept_;
  bool had_f64_;
  std::int64_t columns_;
  std::int64_t rows_;
  Region region_;
  std::vector<Stage> stages_;
  RegionEditor head_;
  IndexAlgebra algebra_;
};

TSCHED_API std::optional<Epilogue> epilogue_of(const Kernel& kernel) {
  const KernelOperand& result = kernel.operands.back();
  if (!kernel.regions.empty()) return EpilogueMaker(kernel.regions[0], result, kernel.keeps_product()).make();
  const Region copy = copy_region(result.argument, result.argument, {result.dtype, dims_of(result.layout.sizes)},
                                  product(result.layout.sizes) < 1 << 30 ? DType::i32 : DType::i64);
  return EpilogueMaker(copy, result, false).make();
}

TSCHED_API std::optional<std::pair<Region, Region>> split_after_stores(const Region& region, std::size_t argument) {
  const std::vector<Stage> stages = stages_of(region);
  if (stages.size() == 1 || stages[0].element_stores.empty()) return std::nullopt;
  Region rest = after_stores(region, stages[0].element_stores, argument);
  if (std::ranges::count(rest.slots, argument, &Region::Slot::argument) > 0) return std::nullopt;
  RegionEditor first(region);
  for (const Region::Store& store : stages[0].element_stores) first.keep(store);
  return std::pair(std::move(first).finish(), std::move(rest));
}

}  // namespace tsched::detail

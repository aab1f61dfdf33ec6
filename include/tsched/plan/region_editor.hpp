#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/plan/region.hpp"

namespace tsched::detail {

/// Makes a region from parts of another. It gets only the code and the slots that those parts need.
class RegionEditor {
 public:
  explicit RegionEditor(const Region& from) : from_(&from), copies_(from.code.size()), region_(from) {
    region_.slots.clear();
    region_.stores.clear();
  }

  /// Asked once for each old instruction: what stands in its place, unless it is to be copied.
  std::function<std::optional<Scalar>(int)> replace = [](int) { return std::nullopt; };

  [[nodiscard]] ScalarCode& code() { return code_; }

  Scalar operator()(int id) {
    if (!copies_[id]) copies_[id] = replace(id);
    if (!copies_[id]) copies_[id] = copy(from_->code[id]);
    return *copies_[id];
  }

  /// Its arguments and its slot are the old region's.
  Scalar copy(Instruction instruction) {
    for (int& arg : instruction.args) arg = arg < 0 ? arg : id_of((*this)(arg));
    if (instruction.opcode == Opcode::load) instruction.immediate = slot(static_cast<int>(instruction.immediate));
    return record(code_, instruction);
  }

  /// Reads back what one of the old region's stores wrote.
  Scalar reload(const Region::Store& store) {
    return copy({Opcode::load, from_->code[store.value].type, {store.offset, -1, -1}, store.slot});
  }

  void keep(Region::Store store) {
    store.slot = slot(store.slot);
    store.offset = id_of((*this)(store.offset));
    store.value = id_of((*this)(store.value));
    region_.slots[store.slot].written = true;
    region_.stores.push_back(store);
  }

  [[nodiscard]] Region finish() && {
    region_.code = code_.instructions();
    return std::move(region_);
  }

 private:
  int slot(int old) {
    const auto [entry, added] = slots_.try_emplace(old, static_cast<int>(region_.slots.size()));
    if (added) region_.slots.push_back({from_->slots[old].argument, from_->slots[old].dtype});
    return entry->second;
  }

  const Region* from_;
  std::vector<std::optional<Scalar>> copies_;
  std::map<int, int> slots_;
  ScalarCode code_;
  Region region_;
};

}  // namespace tsched::detail

#pragma once

// PyTorch's mutable tensors, on a graph of values. A write to a view becomes a new value of each tensor under it, and a
// view is taken again when it is read after its storage has changed.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/aten/table.hpp"
#include "tsched/graph/api.hpp"
#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/api/gradient.hpp"
#include "tsched/pytorch/precision.hpp"
#include "tsched/pytorch/program.hpp"

namespace tsched::detail::pt2 {

/// (old, new) to the new value with the old one's gradient: a write that autograd does not see.
struct UnseenWrite {
  static constexpr std::string_view name = "write without gradient";
  static Values gradient(const Backward& b) { return {b.grad(), Value{}}; }
  static Values decompose(const Call& call) { return {call.inputs[1]}; }
};

[[nodiscard]] inline Value without_gradient(Value x) { return is_real(x.dtype()) ? stop_gradient(x) : x; }

/// Whether `reshape` gives a view: it does unless an axis of the result spans a break in the strides.
[[nodiscard]] inline bool reshapes_in_place(const TensorMeta& from, const TensorMeta& to) {
  if (from.strides.size() != from.sizes.size()) return false;
  std::set<std::int64_t> boundaries{1};
  std::int64_t count = 1;
  for (std::size_t axis = to.sizes.size(); axis-- > 0;)
    boundaries.insert(count = checked_multiply(count, to.sizes[axis]));
  count = 1;
  std::int64_t unbroken = 0;
  for (std::size_t axis = from.sizes.size(); axis-- > 0;) {
    if (from.sizes[axis] == 1) continue;
    if (from.strides[axis] != unbroken && !boundaries.contains(count)) return false;
    unbroken = checked_multiply(from.strides[axis], from.sizes[axis]);
    count = checked_multiply(count, from.sizes[axis]);
  }
  return true;
}

class Memory {
 public:
  /// A tensor as Python has it: an op in place gives the same one back.
  using Handle = std::size_t;

  /// Result `which` of the call, whose entry names the argument that `base` is.
  struct View {
    Handle base;
    std::string_view op;
    std::shared_ptr<const aten::Call> call;
    std::size_t which;
    bool is_detached;
  };

  explicit Memory(const aten::Table& table) : table_(&table) {}

  Handle add(Value value, Lineage lineage) {
    storages_.push_back({lineage});
    tensors_.push_back({value, storages_.size() - 1});
    return tensors_.size() - 1;
  }

  Handle add(Value value, View view) {
    const std::size_t storage = tensors_[view.base].storage;
    tensors_.push_back({value, storage, storages_[storage].version, std::move(view)});
    return tensors_.size() - 1;
  }

  [[nodiscard]] Lineage lineage(Handle tensor) const { return storage_of(tensor).lineage; }
  [[nodiscard]] bool is_written(Handle tensor) const { return storage_of(tensor).version > 0; }

  /// A write to it, or to a view of it, will be an error with this text.
  void protect(Handle tensor, std::string refusal) { storages_[tensors_[tensor].storage].refusal = std::move(refusal); }

  Value read(Handle tensor) {
    const std::size_t version = storage_of(tensor).version;
    std::vector<Handle> stale;
    for (Handle at = tensor; tensors_[at].version != version; at = tensors_[at].view->base) stale.push_back(at);
    for (; !stale.empty(); stale.pop_back()) {
      Tensor& each = tensors_[stale.back()];
      aten::Call call = call_now(*each.view);
      const Value fresh = table_->apply(each.view->op, call).at(each.view->which);
      each.value = each.view->is_detached ? without_gradient(fresh) : fresh;
      each.version = version;
    }
    return tensors_[tensor].value;
  }

  void write(Handle tensor, Value next, Lineage lineage, bool has_gradient) {
    Storage& storage = storages_[tensors_[tensor].storage];
    if (!storage.refusal.empty()) fail(storage.refusal);
    if (next.shape() != read(tensor).shape()) fail(read(tensor).type(), " cannot become ", next.type());
    const bool had_gradient = storage.lineage.input || storage.lineage.parameter;
    storage.lineage |= lineage;
    ++storage.version;
    for (Tensor* at = &tensors_[tensor];; at = &tensors_[at->view->base]) {
      next = cast(next, at->value.dtype());
      at->value = has_gradient                            ? next
                  : had_gradient && is_real(next.dtype()) ? emit(UnseenWrite{}, {at->value, next}, next.type())
                                                          : without_gradient(next);
      at->version = storage.version;
      if (!at->view) return;
      has_gradient = has_gradient && !at->view->is_detached;
      aten::Call call = call_now(*at->view);
      next = table_->write_back(at->view->op, call, at->view->which, next);
    }
  }

 private:
  struct Storage {
    Lineage lineage;
    /// Counts writes.
    std::size_t version = 0;
    std::string refusal{};
  };

  struct Tensor {
    Value value;
    std::size_t storage;
    /// That of the storage when it had this value. Only a view's can be old, and then so are those of its own views.
    std::size_t version = 0;
    std::optional<View> view{};
  };

  [[nodiscard]] const Storage& storage_of(Handle tensor) const { return storages_[tensors_[tensor].storage]; }

  [[nodiscard]] aten::Call call_now(const View& view) const {
    return view.call->with(table_->find(view.op)->base, tensors_[view.base].value);
  }

  const aten::Table* table_;
  std::vector<Storage> storages_;
  std::vector<Tensor> tensors_;
};

}  // namespace tsched::detail::pt2

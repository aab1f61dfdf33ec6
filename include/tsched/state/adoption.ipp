#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>

#include "tsched/state/adoption.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

TSCHED_API Axes file_axes_of(const Sizes& strides) {
  Axes order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int axis) { return strides[axis]; });
  return inverse(order);
}

TSCHED_API bool lies_as(const OutsideTensor& tensor, const Axes& file_axes) {
  const auto place = [&](std::size_t axis) { return file_axes.empty() ? static_cast<int>(axis) : file_axes[axis]; };
  Sizes in_memory(tensor.shape.size());
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) in_memory[place(axis)] = tensor.shape[axis];
  const Sizes packed = packed_strides(in_memory);
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != packed[place(axis)]) return false;
  }
  return true;
}

TSCHED_API void check_suits(const std::string& name, const OutsideTensor& tensor, const StateEntry& entry) {
  if (tensor.dtype != entry.type.dtype || tensor.shape != entry.file_sizes()) {
    fail("state '", name, "' is ", TensorType{entry.type.dtype, dims_of(entry.file_sizes())},
         ", but the adopted memory is ", TensorType{tensor.dtype, dims_of(tensor.shape)});
  }
  if (entry.placement != Placement{}) fail("state '", name, "' cannot be both adopted and sharded or offloaded");
  if (entry.role == Role::fault || entry.role == Role::constant)
    fail("state '", name, "' is the program's own, and cannot be adopted");
}

TSCHED_API void StateStore::adopt(const std::string& name, OutsideTensor tensor) {
  const auto refuse = [&](const auto&... why) { fail("the state cannot adopt '", name, "': ", why...); };
  if (std::ranges::any_of(tensor.shape, [](std::int64_t size) { return size < 1; }))
    refuse("the shape [", join(tensor.shape), "] has no elements");
  if (tensor.strides.empty()) tensor.strides = packed_strides(tensor.shape);
  if (tensor.strides.size() != tensor.shape.size() || !lies_as(tensor, file_axes_of(tensor.strides)))
    refuse("the strides [", join(tensor.strides), "] are not dense for the shape [", join(tensor.shape), "]");
  auto* const address = static_cast<std::byte*>(tensor.data);
  if (address == nullptr || !queue->holds(address)) refuse("the pointer is not to memory of its device");
  const std::int64_t alignment = device == Device::host ? bytes_of(tensor.dtype) : buffer_alignment;
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0) refuse("it is not aligned to ", alignment, " bytes");

  if (const auto known = entries.find(name); known != entries.end()) {
    Entry& entry = known->second;
    check_suits(name, tensor, entry);
    if (!lies_as(tensor, entry.file_axes))
      refuse("programs have been compiled for another order of its axes; adopt it before compiling");
    // The old owner may free its memory, which earlier runs may still use.
    if (const auto old = adopted.find(name); old != adopted.end() && old->second.owner)
      queue->beside_capture([&] { queue->wait(); });
    if (std::exchange(entry.address, address) != address) ++moves;
    note_written(name, entry);
  }
  adopted[name] = std::move(tensor);
}

}  // namespace tsched::detail

#pragma once

#include <algorithm>
#include <utility>

#include "tsched/core/checked_cast.hpp"
#include "tsched/runtime/runtime.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

TSCHED_API Queue& Runtime::queue() const { return *store_of(state()).queue; }

TSCHED_API Runtime::Turn::Turn(std::shared_ptr<Runtime> program)
    : program_(std::move(program)), lock_(store_of(program_->state()).take_turn()) {}

TSCHED_API Array Runtime::read(const Resident& tensor) const {
  store_of(state()).report_faults();
  Array array(tensor.type.dtype, tensor.type.sizes());
  queue().download(array.bytes(), tensor.data);
  return array;
}

TSCHED_API void Runtime::write_state(const std::string& name, DType dtype, std::span<const std::byte> bytes) const {
  const StateStore::Entry& entry = store_of(state()).at(name);
  if (entry.is_narrowed && dtype == DType::f32 && std::ssize(bytes) == entry.type.elements() * bytes_of(dtype)) {
    Array wide(dtype, entry.type.sizes());
    std::copy_n(bytes.data(), bytes.size(), wide.bytes().data());
    return store_of(state()).write(name, checked_cast(std::move(wide), entry.type.dtype).bytes());
  }
  if (dtype != entry.type.dtype || std::ssize(bytes) != entry.type.bytes()) {
    fail("state '", name, "' is ", entry.type, ", but was given ", bytes.size() / bytes_of(dtype), " elements of ",
         dtype);
  }
  store_of(state()).check_rate(name, bytes);
  store_of(state()).check_rate_is_own(name);
  store_of(state()).write(name, bytes);
}

}  // namespace tsched::detail

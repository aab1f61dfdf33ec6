#pragma once

#include "tsched/runtime/program.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

TSCHED_API void SortedArguments::take(const Binding& binding) { single_[count_++] = binding; }

TSCHED_API void SortedArguments::take(std::span<const Binding> list) {
  listed_.insert(listed_.end(), list.begin(), list.end());
}

TSCHED_API void SortedArguments::take(const Size& size) { sizes_.push_back(size); }

TSCHED_API void SortedArguments::take(OnStream caller) { stream_ = caller.stream; }

TSCHED_API Request SortedArguments::request() {
  if (listed_.empty()) return {single_.first(count_), sizes_, stream_};
  take(single_.first(count_));
  return {listed_, sizes_, stream_};
}

TSCHED_API void ProgramBase::set(const VariableValue& variable, const Array& values) {
  const Runtime::Turn turn = self();
  const StateEntry& entry = store_of(turn->state()).at(variable.name());
  const TensorType wanted{entry.is_narrowed && values.dtype() == DType::f32 ? DType::f32 : entry.type.dtype,
                          entry.type.shape};
  const TensorType given{values.dtype(), dims_of(values.shape())};
  if (given != wanted) fail("state '", variable.name(), "' is ", wanted, ", but was given an array of ", given);
  turn->write_state(variable.name(), values.dtype(), values.bytes());
}

TSCHED_API void ProgramBase::wait() const {
  const Runtime::Turn turn = self();
  turn->queue().wait();
  store_of(turn->state()).report_faults();
}

TSCHED_API void ProgramBase::reset() { self()->reset(); }

TSCHED_API void ProgramBase::replan() { self()->replan(); }

TSCHED_API State ProgramBase::state() const { return self()->state(); }

TSCHED_API const Report& ProgramBase::report() const { return self()->report(); }

TSCHED_API const Report& ProgramBase::profile() {
  const Runtime::Turn turn = self();
  turn->profile();
  return turn->report();
}

TSCHED_API const algo::TaskGraph& ProgramBase::tasks() const { return self()->tasks(); }

TSCHED_API const algo::Schedule& ProgramBase::schedule() const { return self()->schedule(); }

TSCHED_API Runtime::Turn ProgramBase::self() const {
  if (!compiled_) fail("the program has been moved from");
  return Runtime::Turn(compiled_);
}

/// A handle from another graph may have the same name and other elements.
[[nodiscard]] inline Array read_as(std::optional<DType> dtype, const std::string& name, Array array) {
  if (dtype && array.dtype() != *dtype)
    fail("'", name, "' has elements of ", array.dtype(), " in this program, not of ", *dtype);
  return array;
}

TSCHED_API Array ProgramBase::read_input(const std::string& name, std::optional<DType> dtype) const {
  return read_as(dtype, name, self()->read(self()->result(name, true, {})));
}

TSCHED_API Array ProgramBase::read_output(const std::string& name) const {
  return self()->read(self()->result(name, false, {}));
}

TSCHED_API Array ProgramBase::read_state(const std::string& name, std::optional<DType> dtype) const {
  const Runtime::Turn turn = self();
  const StateStore& store = store_of(turn->state());
  store.report_faults_before_reading(store.at(name).is_spread());
  if (store.at(name).is_narrowed && dtype != store.at(name).type.dtype)
    return read_as(dtype, name, store.read(name).cast(DType::f32));
  return read_as(dtype, name, store.read(name));
}

}  // namespace tsched::detail

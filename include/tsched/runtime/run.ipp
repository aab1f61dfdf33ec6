#pragma once

#include <algorithm>

#include "tsched/runtime/run.hpp"
#include "tsched/state/store.hpp"

namespace tsched {

TSCHED_API KeptValue::KeptValue(State state, const detail::Resident& output)
    : state_(std::move(state)),
      type_(output.type),
      copy_(detail::store_of(state_).queue->keep(output.data, type_.bytes())) {}

TSCHED_API Array KeptValue::read() const {
  const auto turn = detail::store_of(state_).take_turn();
  detail::store_of(state_).queue->wait();
  detail::store_of(state_).report_faults();
  Array array(type_.dtype, type_.sizes());
  std::copy_n(copy_.get(), array.bytes().size(), array.bytes().begin());
  return array;
}

TSCHED_API Array Run::read(const OutputValue& output) const { return program()->read(find(output.name())); }

TSCHED_API KeptValue Run::keep(const OutputValue& output) const { return {program()->state(), find(output.name())}; }

TSCHED_API std::span<const std::byte> Run::data(const OutputValue& output) const {
  const detail::Resident found = find(output.name());
  return {found.data, static_cast<std::size_t>(found.type.bytes())};
}

TSCHED_API detail::Runtime::Turn Run::program() const {
  std::shared_ptr<detail::Runtime> alive = program_.lock();
  if (!alive) detail::fail("the run's program has been destroyed");
  return detail::Runtime::Turn(std::move(alive));
}

TSCHED_API detail::Resident Run::find(const std::string& name) const { return program()->result(name, false, number_); }

}  // namespace tsched

#pragma once

#include <algorithm>

#include "tsched/runtime/run.hpp"
#include "tsched/state/store.hpp"

namespace tsched {
namespace detail {

TSCHED_API OutputCopy::OutputCopy(State state, const Resident& output)
    : state_(std::move(state)), type_(output.type), copy_(store_of(state_).queue->keep(output.data, type_.bytes())) {}

TSCHED_API Array OutputCopy::read() const {
  const auto turn = store_of(state_).take_turn();
  store_of(state_).queue->wait();
  store_of(state_).report_faults();
  Array array(type_.dtype, type_.sizes());
  std::copy_n(copy_.get(), array.bytes().size(), array.bytes().begin());
  return array;
}

}  // namespace detail

TSCHED_API detail::Runtime::Turn Run::program() const {
  std::shared_ptr<detail::Runtime> alive = program_.lock();
  if (!alive) detail::fail("the run's program has been destroyed");
  return detail::Runtime::Turn(std::move(alive));
}

TSCHED_API detail::Resident Run::find(const std::string& name) const { return program()->result(name, false, number_); }

}  // namespace tsched

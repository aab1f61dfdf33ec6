#pragma once

#include <algorithm>
#include <functional>
#include <utility>

#include "tsched/io/host_memory.hpp"
#include "tsched/state/loading.hpp"
#include "tsched/state/state.hpp"
#include "tsched/state/store.hpp"

namespace tsched {

TSCHED_API State::State(Device device) : store_(std::make_shared<detail::StateStore>(device)) {}

TSCHED_API Device State::device() const { return store_->device; }

TSCHED_API Array State::get(const std::string& name) const {
  const auto turn = store_->take_turn();
  store_->report_faults_before_reading(store_->at(name).is_spread());
  return detail::with_memory_to("read the state", [&] { return read(name); });
}

TSCHED_API void State::set(const std::string& name, const Array& array) {
  const auto turn = store_->take_turn();
  const detail::StateStore::Entry& entry = store_->at(name);
  const detail::LazyArray tensor = detail::lazy(name, array);
  if (const std::string fault = detail::mismatch(entry, tensor); !fault.empty()) detail::fail("tensor ", fault);
  detail::with_memory_to("set the state", [&] {
    const Array stored = detail::read_for(entry, tensor);
    store_->check_rate(name, stored.bytes());
    store_->check_rate_is_own(name);
    store_->write(name, stored.bytes());
  });
}

TSCHED_API Arrays State::weights() const {
  const auto turn = store_->take_turn();
  store_->report_faults_before_reading(std::ranges::any_of(store_->entries, [](const auto& item) {
    return item.second.role != detail::Role::progress && item.second.is_spread();
  }));
  return detail::with_memory_to("read the state", [&] {
    Arrays result;
    for (const auto& [name, entry] : store_->entries) {
      if (store_->is_in_files(entry) && entry.role != detail::Role::progress) result[name] = read(name);
    }
    return result;
  });
}

TSCHED_API void State::save(const std::string& path) const {
  const auto turn = store_->take_turn();
  store_->together([&] { store_->report_faults(); });
  detail::with_memory_to(saving, [&] { write_checkpoint(path); });
}

TSCHED_API void State::load(const Arrays& arrays, const LoadOptions& options) {
  const auto turn = store_->take_turn();
  detail::with_memory_to("load the state", [&] {
    detail::LazyArrays tensors;
    for (const auto& [name, array] : arrays) tensors[name] = detail::lazy(name, array);
    detail::Loading(*store_, std::move(tensors), options.skip).run();
  });
}

TSCHED_API void State::load(const std::string& path, const LoadOptions& options) {
  const auto turn = store_->take_turn();
  detail::LazyArrays tensors = detail::open_checkpoint(path);
  try {
    detail::with_memory_to("load the state", [&] { detail::Loading(*store_, std::move(tensors), options.skip).run(); });
  } catch (const Error& error) {
    detail::fail(path, ": ", error.what());
  }
}

TSCHED_API void State::reseed(std::uint64_t seed) {
  const auto turn = store_->take_turn();
  if (!store_->entries.contains(std::string(detail::seed_key))) {
    store_->seed = seed;
    return;
  }
  set(std::string(detail::seed_key), {std::vector{static_cast<std::int64_t>(seed)}, {}});
  set(std::string(detail::random_step_key), {DType::i64, {}});
}

TSCHED_API Array State::read(const std::string& name) const {
  const detail::StateStore::Entry& entry = store_->at(name);
  detail::check_host_has(entry.type.bytes());
  return entry.in_file_layout(store_->read(name));
}

TSCHED_API std::vector<Array> State::terms_to_save(const std::string& name) const {
  if (!store_->at(name).placement.averaged) return {};
  const Array mean = store_->read(name);
  std::vector<Array> terms = store_->terms(name);
  if (std::ranges::all_of(terms, [&](const Array& term) { return term == mean; })) terms.clear();
  return terms;
}

TSCHED_API detail::TensorTypes State::checkpoint_types() const {
  detail::TensorTypes types;
  for (const auto& [name, entry] : store_->entries) {
    if (!store_->is_in_files(entry)) continue;
    const TensorType& type = types[name] = {entry.type.dtype, detail::dims_of(entry.file_sizes())};
    for (auto rank = static_cast<int>(terms_to_save(name).size()); rank-- > 0;)
      types[detail::term_name(name, rank)] = type;
  }
  return types;
}

TSCHED_API void State::write_checkpoint(const std::string& path) const {
  const auto on_first_rank = [&](const std::function<void()>& action) {
    store_->together([&] {
      if (store_->rank() == 0) detail::with_memory_to(saving, action);
    });
  };
  const detail::TensorTypes types = checkpoint_types();
  std::unique_ptr<detail::TensorWriter> file;
  on_first_rank([&] { file = detail::create_checkpoint(path, types); });
  for (const auto& item : store_->entries) {
    const std::string& name = item.first;
    const detail::StateStore::Entry& entry = item.second;
    if (!types.contains(name)) continue;
    if (entry.is_spread()) store_->together([&] { detail::check_host_has(entry.type.bytes()); });
    const std::vector<Array> terms =
        types.contains(detail::term_name(name, 0)) ? terms_to_save(name) : std::vector<Array>{};
    Array gathered = entry.is_spread() ? store_->read(name) : Array{};
    on_first_rank([&] {
      file->write(name, entry.is_spread() ? entry.in_file_layout(std::move(gathered)) : read(name));
      for (int rank = 0; rank < std::ssize(terms); ++rank)
        file->write(detail::term_name(name, rank), entry.in_file_layout(terms[rank]));
    });
  }
  on_first_rank([&] { file->commit(); });
}

}  // namespace tsched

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

TSCHED_API State::State(Device device, Allocator allocator) : State(device) {
  store_->queue->allocator = std::move(allocator);
}

TSCHED_API Device State::device() const { return store_->device; }

TSCHED_API Array State::get(const std::string& name) const {
  const auto turn = store_->take_turn();
  const std::string& key = store_->own_name(name);
  store_->report_faults_before_reading(store_->at(key).is_spread());
  return detail::with_memory_to("read the state", [&] { return read(key); });
}

TSCHED_API void State::set(const std::string& name, const Array& array) {
  const auto turn = store_->take_turn();
  const std::string& key = store_->own_name(name);
  detail::with_memory_to("set the state", [&] {
    const Array stored = detail::converted_for(store_->at(key), name, array);
    store_->check_rate(key, stored.bytes());
    store_->check_rate_is_own(key);
    store_->write(key, stored.bytes());
  });
}

TSCHED_API void State::adopt(const std::string& name, OutsideTensor tensor) {
  const auto turn = store_->take_turn();
  store_->adopt(store_->own_names.contains(name) ? store_->own_name(name) : name, std::move(tensor));
}

TSCHED_API Arrays State::weights(const SaveOptions& options) const {
  const auto turn = store_->take_turn();
  const Contents sources = contents(options, false);
  store_->report_faults_before_reading(
      std::ranges::any_of(sources, [&](const auto& item) { return store_->at(item.second).is_spread(); }));
  return detail::with_memory_to("read the state", [&] {
    Arrays result = options.trained_only ? Arrays{} : store_->empty_weights;
    for (const auto& [name, key] : sources) result[name] = read(key);
    return result;
  });
}

TSCHED_API void State::save(const std::string& path, const SaveOptions& options) const {
  const auto turn = store_->take_turn();
  store_->together([&] { store_->report_faults(); });
  detail::with_memory_to(saving, [&] { write_checkpoint(path, contents(options, !options.averaged)); });
}

TSCHED_API void State::load(const Arrays& arrays, const LoadOptions& options) {
  const auto turn = store_->take_turn();
  detail::with_memory_to("load the state", [&] {
    detail::LazyArrays tensors;
    for (const auto& [name, array] : arrays) tensors[name] = detail::lazy(name, array);
    detail::Loading(*store_, std::move(tensors), options).run();
  });
}

TSCHED_API void State::load(const std::string& path, const LoadOptions& options) {
  const auto turn = store_->take_turn();
  detail::LazyArrays tensors = detail::open_checkpoint(path);
  try {
    detail::with_memory_to("load the state", [&] { detail::Loading(*store_, std::move(tensors), options).run(); });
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

TSCHED_API State::Contents State::contents(const SaveOptions& options, bool is_checkpoint) const {
  Contents sources;
  bool has_average = false;
  for (const auto& [name, entry] : store_->entries) {
    if (!store_->is_in_files(entry)) continue;
    if (entry.role == detail::Role::progress ? !is_checkpoint : options.trained_only && !entry.is_assigned) continue;
    const bool is_averaged = options.averaged && store_->entries.contains(detail::average_key(name));
    has_average |= is_averaged;
    const std::string& key = sources[name] = is_averaged ? detail::average_key(name) : name;
    if (is_checkpoint) continue;
    for (const std::string& alias : entry.aliases) sources[alias] = key;
  }
  if (options.averaged && !has_average) detail::fail("the state has no average of its weights: train with `ema_decay`");
  const auto is_trained = [&](const auto& item) { return store_->at(item.second).role != detail::Role::progress; };
  if (options.trained_only && !has_average && std::ranges::none_of(sources, is_trained))
    detail::fail("the state has no trained tensors: no program that was compiled with it changes its model");
  return sources;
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

TSCHED_API detail::TensorTypes State::checkpoint_types(const Contents& sources) const {
  detail::TensorTypes types;
  for (const auto& [name, key] : sources) {
    const detail::StateStore::Entry& entry = store_->at(key);
    const TensorType& type = types[name] = {entry.type.dtype, detail::dims_of(entry.file_sizes())};
    for (auto rank = static_cast<int>(terms_to_save(key).size()); rank-- > 0;)
      types[detail::term_name(name, rank)] = type;
  }
  return types;
}

TSCHED_API void State::write_checkpoint(const std::string& path, const Contents& sources) const {
  const auto on_first_rank = [&](const std::function<void()>& action) {
    store_->together([&] {
      if (store_->rank() == 0) detail::with_memory_to(saving, action);
    });
  };
  const detail::TensorTypes types = checkpoint_types(sources);
  std::unique_ptr<detail::TensorWriter> file;
  on_first_rank([&] { file = detail::create_checkpoint(path, types); });
  for (const auto& item : sources) {
    const std::string& name = item.first;
    const std::string& key = item.second;
    const detail::StateStore::Entry& entry = store_->at(key);
    if (entry.is_spread()) store_->together([&] { detail::check_host_has(entry.type.bytes()); });
    const std::vector<Array> terms =
        types.contains(detail::term_name(name, 0)) ? terms_to_save(key) : std::vector<Array>{};
    Array gathered = entry.is_spread() ? store_->read(key) : Array{};
    on_first_rank([&] {
      const Array whole = entry.is_spread() ? entry.in_file_layout(std::move(gathered)) : read(key);
      file->write(name, whole);
      for (int rank = 0; rank < std::ssize(terms); ++rank)
        file->write(detail::term_name(name, rank), entry.in_file_layout(terms[rank]));
    });
  }
  on_first_rank([&] { file->commit(); });
}

}  // namespace tsched

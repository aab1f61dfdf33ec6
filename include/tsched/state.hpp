#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tsched/io/arrays.hpp"
#include "tsched/state_loading.hpp"
#include "tsched/state_store.hpp"

namespace tsched {

class State;
namespace detail {
inline StateStore& store_of(const State& state);
}

struct LoadOptions {
  /// Tensors to leave alone, in the file and in the state: each entry is a whole name, or its start up to a dot.
  /// "fc" keeps a new head, and "optimizer" takes a checkpoint's weights without resuming its run.
  std::vector<std::string> skip{};
};

/// Parameters, statistics and optimizer state, by name. It is a handle: copies refer to the same tensors, which live
/// as long as any copy or program does. Arrays go in and out in PyTorch's layouts.
class State {
 public:
  /// Empty, until a program is compiled with it.
  explicit State(Device device = Device::automatic) : store_(std::make_shared<detail::StateStore>(device)) {}

  [[nodiscard]] Device device() const { return store_->device; }

  [[nodiscard]] Array get(const std::string& name) const {
    store_->report_faults_before_reading(store_->at(name).is_spread());
    return store_->at(name).in_file_layout(store_->read(name));
  }

  /// Reals convert between themselves, and so do integers that keep their values.
  void set(const std::string& name, const Array& array) {
    const detail::StateStore::Entry& entry = store_->at(name);
    if (const std::string fault = detail::mismatch(name, entry, array); !fault.empty()) detail::fail("tensor ", fault);
    const Array stored = array.cast(entry.type.dtype);
    store_->write(name,
                  (entry.file_axes.empty() ? stored : stored.transpose(detail::inverse(entry.file_axes))).bytes());
  }

  /// The model alone, as PyTorch's `state_dict` has it.
  [[nodiscard]] Arrays weights() const {
    store_->report_faults_before_reading(std::ranges::any_of(store_->entries, [](const auto& item) {
      return item.second.role != detail::Role::progress && item.second.is_spread();
    }));
    return arrays(false);
  }

  /// Writes a checkpoint: the model, with the optimizer's and the random generator's state. After a failure or a crash
  /// the old file is still whole. With several ranks all call it and the first writes; all wait, and share any error.
  void save(const std::string& path) const {
    store_->together([&] { store_->report_faults(); });
    Arrays all = arrays(true);
    add_terms_of_ranks(all);
    store_->together([&] {
      if (store_->rank() == 0) detail::write_checkpoint(path, all);
    });
  }

  /// Takes a model's tensors, with all of its optimizer's or none. One error lists those that are missing, unexpected
  /// or of the wrong type, and then nothing changes.
  void load(const Arrays& arrays, const LoadOptions& options = {}) {
    const detail::Loading loading(*store_, arrays, options.skip);
    for (const auto& [name, array] : loading.matches()) set(name, *array);
    store_->passed_over_optimizer = loading.passes_over_optimizer();
  }

  /// A checkpoint, or a safetensors file of weights.
  void load(const std::string& path, const LoadOptions& options = {}) {
    const Arrays arrays = detail::read_checkpoint(path);
    try {
      load(arrays, options);
    } catch (const Error& error) {
      detail::fail(path, ": ", error.what());
    }
  }

  /// Starts random ops again from the first step of that seed.
  void reseed(std::uint64_t seed) {
    if (!store_->entries.contains(std::string(detail::seed_key))) return;
    set(std::string(detail::seed_key), {std::vector{static_cast<std::int64_t>(seed)}, {}});
    set(std::string(detail::random_step_key), {DType::i64, {}});
  }

 private:
  friend detail::StateStore& detail::store_of(const State& state);

  [[nodiscard]] Arrays arrays(bool with_progress) const {
    Arrays result;
    for (const auto& [name, entry] : store_->entries) {
      if (entry.role == detail::Role::fault) continue;
      if (with_progress || entry.role != detail::Role::progress)
        result[name] = entry.in_file_layout(store_->read(name));
    }
    return result;
  }

  /// Their mean serves any number of ranks, but only the terms themselves give the same bits again.
  void add_terms_of_ranks(Arrays& all) const {
    for (const auto& [name, entry] : store_->entries) {
      if (!entry.placement.averaged) continue;
      const std::vector<Array> terms = store_->terms(name);
      if (std::ranges::all_of(terms, [&](const Array& term) { return entry.in_file_layout(term) == all[name]; }))
        continue;
      for (int rank = 0; rank < std::ssize(terms); ++rank)
        all[detail::term_name(name, rank)] = entry.in_file_layout(terms[rank]);
    }
  }

  std::shared_ptr<detail::StateStore> store_;
};

inline detail::StateStore& detail::store_of(const State& state) { return *state.store_; }

}  // namespace tsched

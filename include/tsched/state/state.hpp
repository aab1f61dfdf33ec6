#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tsched/io/arrays.hpp"
#include "tsched/io/host_memory.hpp"
#include "tsched/state/loading.hpp"
#include "tsched/state/store.hpp"

namespace tsched {

class State;
namespace detail {
inline StateStore& store_of(const State& state);
}

struct LoadOptions {
  /// Tensors to leave alone, in the file and in the state: each entry is a whole name, or its start up to a dot.
  /// A parameter's optimizer slots are left alone with it.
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
    const auto turn = store_->take_turn();
    store_->report_faults_before_reading(store_->at(name).is_spread());
    return detail::with_memory_to("read the state", [&] { return read(name); });
  }

  /// Reals convert between themselves unless they overflow, and any number to an integer that keeps its value.
  void set(const std::string& name, const Array& array) {
    const auto turn = store_->take_turn();
    const detail::StateStore::Entry& entry = store_->at(name);
    const detail::LazyArray tensor = detail::lazy(name, array);
    if (const std::string fault = detail::mismatch(entry, tensor); !fault.empty()) detail::fail("tensor ", fault);
    detail::with_memory_to("set the state", [&] {
      const Array stored = detail::read_for(entry, tensor);
      store_->check_rate(name, stored.bytes());
      store_->write(name, stored.bytes());
    });
  }

  /// The model alone, as PyTorch's `state_dict` has it.
  [[nodiscard]] Arrays weights() const {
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

  /// Writes a checkpoint: the model, with the optimizer's and the random generator's state. After a failure or a crash
  /// the old file is still whole. With several ranks all call it and the first writes; all wait, and share any error.
  void save(const std::string& path) const {
    const auto turn = store_->take_turn();
    store_->together([&] { store_->report_faults(); });
    detail::with_memory_to(saving, [&] { write_checkpoint(path); });
  }

  /// Takes a model's tensors, with all of its optimizer's or none. One error lists those that are missing, unexpected
  /// or of the wrong type, and then nothing changes.
  void load(const Arrays& arrays, const LoadOptions& options = {}) {
    const auto turn = store_->take_turn();
    detail::with_memory_to("load the state", [&] {
      detail::LazyArrays tensors;
      for (const auto& [name, array] : arrays) tensors[name] = detail::lazy(name, array);
      detail::Loading(*store_, std::move(tensors), options.skip).run();
    });
  }

  /// A checkpoint, or weights: a safetensors file, a sharded model's index, or the folder of either.
  void load(const std::string& path, const LoadOptions& options = {}) {
    const auto turn = store_->take_turn();
    detail::LazyArrays tensors = detail::open_checkpoint(path);
    try {
      detail::with_memory_to("load the state",
                             [&] { detail::Loading(*store_, std::move(tensors), options.skip).run(); });
    } catch (const Error& error) {
      detail::fail(path, ": ", error.what());
    }
  }

  /// Starts random ops again from the first step of that seed.
  void reseed(std::uint64_t seed) {
    const auto turn = store_->take_turn();
    if (!store_->entries.contains(std::string(detail::seed_key))) {
      store_->seed = seed;
      return;
    }
    set(std::string(detail::seed_key), {std::vector{static_cast<std::int64_t>(seed)}, {}});
    set(std::string(detail::random_step_key), {DType::i64, {}});
  }

 private:
  friend detail::StateStore& detail::store_of(const State& state);

  static constexpr const char* saving = "save the state";

  [[nodiscard]] Array read(const std::string& name) const {
    const detail::StateStore::Entry& entry = store_->at(name);
    detail::check_host_has(entry.type.bytes());
    return entry.in_file_layout(store_->read(name));
  }

  /// Each rank's term of a tensor that is their mean, if they differ. The mean serves any number of ranks, but only the
  /// terms themselves give the same bits again.
  [[nodiscard]] std::vector<Array> terms_to_save(const std::string& name) const {
    if (!store_->at(name).placement.averaged) return {};
    const Array mean = store_->read(name);
    std::vector<Array> terms = store_->terms(name);
    if (std::ranges::all_of(terms, [&](const Array& term) { return term == mean; })) terms.clear();
    return terms;
  }

  [[nodiscard]] detail::TensorTypes checkpoint_types() const {
    detail::TensorTypes types;
    for (const auto& [name, entry] : store_->entries) {
      if (!store_->is_in_files(entry)) continue;
      const TensorType& type = types[name] = {entry.type.dtype, detail::dims_of(entry.file_sizes())};
      for (auto rank = static_cast<int>(terms_to_save(name).size()); rank-- > 0;)
        types[detail::term_name(name, rank)] = type;
    }
    return types;
  }

  /// One tensor at a time. The ranks meet after each, so that all stop at the same place if the writer fails.
  void write_checkpoint(const std::string& path) const {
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

  std::shared_ptr<detail::StateStore> store_;
};

inline detail::StateStore& detail::store_of(const State& state) { return *state.store_; }

}  // namespace tsched

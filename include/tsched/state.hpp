#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tsched/io/arrays.hpp"
#include "tsched/state_store.hpp"

namespace tsched {

class State;
namespace detail {
inline StateStore& store_of(const State& state);
}

/// Parameters, statistics and optimizer state, by name. It is a handle: copies refer to the same tensors, which live
/// as long as any copy or program does. Arrays go in and out in PyTorch's layouts.
class State {
 public:
  /// Empty, until a program is compiled with it.
  explicit State(Device device = Device::automatic) : store_(std::make_shared<detail::StateStore>(device)) {}

  [[nodiscard]] Device device() const { return store_->device; }

  [[nodiscard]] Array get(const std::string& name) const {
    store_->report_faults();
    const detail::Axes& axes = store_->at(name).file_axes;
    return axes.empty() ? store_->read(name) : store_->read(name).transpose(axes);
  }

  /// Reals convert between themselves, and so do integers.
  void set(const std::string& name, const Array& array) {
    const detail::StateStore::Entry& entry = store_->at(name);
    if (const std::string fault = mismatch(name, array); !fault.empty()) detail::fail(fault);
    const Array stored = array.cast(entry.type.dtype);
    store_->write(name,
                  (entry.file_axes.empty() ? stored : stored.transpose(detail::inverse(entry.file_axes))).bytes());
  }

  /// The model alone, as PyTorch's `state_dict` has it.
  [[nodiscard]] Arrays weights() const { return arrays(false); }

  /// The model, with the optimizer's and the random generator's state.
  /// With several ranks all call it, and the first writes.
  void save(const std::string& path) const {
    const Arrays all = arrays(true);
    if (store_->rank() == 0) write_safetensors(path, all);
  }

  /// Takes a model's tensors, with or without an optimizer's. If any is missing, unknown or misshapen, the error lists
  /// them, and nothing changes.
  void load(const Arrays& arrays) {
    std::vector<std::string> faults;
    for (const auto& [name, entry] : store_->entries) {
      if (entry.role <= detail::Role::buffer && !arrays.contains(name))
        faults.push_back(detail::cat("tensor \"", name, "\" is missing"));
    }
    for (const auto& [name, array] : arrays) {
      // A program that only evaluates may load what one that trains has saved.
      const bool is_progress = name.starts_with("optimizer.") || name.starts_with("random.");
      const std::string fault = store_->entries.contains(name) ? mismatch(name, array)
                                : is_progress                  ? ""
                                              : detail::cat("tensor \"", name, "\" is not in the model");
      if (!fault.empty()) faults.push_back(fault);
    }
    if (!faults.empty()) detail::fail(detail::join(faults, "; "));
    for (const auto& [name, array] : arrays) {
      if (store_->entries.contains(name)) set(name, array);
    }
  }

  void load(const std::string& path) {
    const Arrays arrays = read_safetensors(path);
    try {
      load(arrays);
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
      if (with_progress || entry.role != detail::Role::progress) result[name] = get(name);
    }
    return result;
  }

  [[nodiscard]] std::string mismatch(const std::string& name, const Array& array) const {
    const detail::StateStore::Entry& entry = store_->at(name);
    if (array.shape() == entry.file_sizes() && detail::is_real(array.dtype()) == detail::is_real(entry.type.dtype))
      return {};
    return detail::cat("tensor \"", name, "\" is ", array.dtype(), "[", detail::join(array.shape()), "], not ",
                       entry.type.dtype, "[", detail::join(entry.file_sizes()), "]");
  }

  std::shared_ptr<detail::StateStore> store_;
};

inline detail::StateStore& detail::store_of(const State& state) { return *state.store_; }

}  // namespace tsched

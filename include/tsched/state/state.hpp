#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/io/arrays.hpp"
#include "tsched/state/device.hpp"
#include "tsched/state/outside_tensor.hpp"

namespace tsched {

class State;

namespace detail {

struct StateStore;
inline StateStore& store_of(const State& state);

}  // namespace detail

struct LoadOptions {
  /// Tensors to leave alone, in the file and in the state: each entry is a whole name, or its start up to a dot,
  /// where `*` stands for anything.
  /// A parameter's optimizer slots are left alone with it.
  /// "fc" keeps a new head, and "optimizer" takes a checkpoint's weights without resuming its run.
  std::vector<std::string> skip{};
  /// The file may lack some of the model's tensors, as one of the trained tensors does. Those keep their values.
  bool partial = false;
  /// Takes a checkpoint's averages as the weights, and not its optimizer.
  bool averaged = false;
};

struct SaveOptions {
  /// Leaves out the tensors of the model that no program on the state changes, such as frozen weights.
  bool trained_only = false;
  /// Gives the model alone, with its averages as the weights.
  bool averaged = false;
};

/// Parameters, statistics and optimizer state, by name. It is a handle: copies refer to the same tensors, which live
/// as long as any copy or program does. Arrays go in and out in PyTorch's layouts.
class State {
 public:
  /// Empty, until a program is compiled with it.
  TSCHED_API explicit State(Device device = Device::automatic);

  /// The same. Its tensors, and the arenas, inputs and outputs of its programs, get their memory from the allocator.
  TSCHED_API State(Device device, Allocator allocator);

  [[nodiscard]] TSCHED_API Device device() const;

  [[nodiscard]] TSCHED_API Array get(const std::string& name) const;

  /// Reals convert between themselves unless they overflow, and any number to an integer that keeps its value.
  TSCHED_API void set(const std::string& name, const Array& array);

  /// Makes the caller's memory the tensor of that name, with the values that it has. Programs read and update it where
  /// it lies, and keep no copy. Once one is compiled, the tensor can move only to memory of the same strides.
  TSCHED_API void adopt(const std::string& name, OutsideTensor tensor);

  /// The model alone, as PyTorch's `state_dict` has it.
  [[nodiscard]] TSCHED_API Arrays weights(const SaveOptions& options = {}) const;

  /// Writes a checkpoint: the model, with the optimizer's and the random generator's state. After a failure or a crash
  /// the old file is still whole. With several ranks all call it and the first writes; all wait, and share any error.
  TSCHED_API void save(const std::string& path, const SaveOptions& options = {}) const;

  /// Takes a model's tensors, with all of its optimizer's or none. One error lists those that are missing, unexpected
  /// or of the wrong type, and then nothing changes.
  TSCHED_API void load(const Arrays& arrays, const LoadOptions& options = {});

  /// A checkpoint, or weights: a safetensors file, a sharded model's index, or the folder of either.
  TSCHED_API void load(const std::string& path, const LoadOptions& options = {});

  /// Starts random ops again from the first step of that seed.
  TSCHED_API void reseed(std::uint64_t seed);

 private:
  friend detail::StateStore& detail::store_of(const State& state);

  static constexpr const char* saving = "save the state";

  /// For each name in a file, the tensor of the state that it gets.
  using Contents = std::map<std::string, std::string>;

  [[nodiscard]] TSCHED_API Contents contents(const SaveOptions& options, bool is_checkpoint) const;

  [[nodiscard]] TSCHED_API Array read(const std::string& name) const;

  /// Each rank's term of a tensor that is their mean, if they differ. The mean serves any number of ranks, but only the
  /// terms themselves give the same bits again.
  [[nodiscard]] TSCHED_API std::vector<Array> terms_to_save(const std::string& name) const;

  [[nodiscard]] TSCHED_API detail::TensorTypes checkpoint_types(const Contents& sources) const;

  /// One tensor at a time. The ranks meet after each, so that all stop at the same place if the writer fails.
  TSCHED_API void write_checkpoint(const std::string& path, const Contents& sources) const;

  std::shared_ptr<detail::StateStore> store_;
};

inline detail::StateStore& detail::store_of(const State& state) { return *state.store_; }

}  // namespace tsched

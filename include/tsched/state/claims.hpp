#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tsched/graph/recipe.hpp"
#include "tsched/state/entry.hpp"

namespace tsched::detail {

/// Who gives a state's tensors their values: its optimizers, or a file. Errors for mistakes in sharing rest on it.
struct Claims {
  /// A checkpoint was loaded while no program had an optimizer. One that came now would start afresh unnoticed.
  bool passed_over_optimizer = false;
  /// It has been loaded, or a program trains it.
  bool has_model = false;
  /// The optimizers of all its programs, each once.
  std::vector<std::shared_ptr<const Recipe>> optimizers{};

  /// Nothing has loaded or trained it, unlike the rest of the model. Usually its name is misspelt.
  [[nodiscard]] bool is_stray(const StateEntry& entry) const {
    return has_model && entry.needs_value && !entry.is_claimed;
  }
  [[nodiscard]] bool is_in_files(const StateEntry& entry) const {
    return entry.role != Role::fault && !is_stray(entry);
  }

  /// If the name is that of an optimizer's rate, throws unless the value is a valid rate for one optimizer alone.
  TSCHED_API void check_rate(const std::string& name, std::span<const std::byte> value) const;
};

}  // namespace tsched::detail

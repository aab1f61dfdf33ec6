#pragma once

#include <cstddef>
#include <map>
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
  /// By name, the one of them that accumulates and has run last.
  std::map<std::string, std::shared_ptr<const Recipe>> last_accumulating{};

  /// Nothing has loaded or trained it, unlike the rest of the model. Usually its name is misspelt.
  [[nodiscard]] bool is_stray(const StateEntry& entry) const {
    return has_model && entry.needs_value && !entry.is_claimed;
  }
  [[nodiscard]] bool is_in_files(const StateEntry& entry) const { return entry.is_persistent && !is_stray(entry); }

  /// If the name is that of an optimizer's rate, throws unless the value is a valid rate.
  TSCHED_API void check_rate(const std::string& name, std::span<const std::byte> value) const;
  /// Throws if the name is that of a rate which two optimizers of different parameters share.
  TSCHED_API void check_rate_is_own(const std::string& name) const;
};

}  // namespace tsched::detail

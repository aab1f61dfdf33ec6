#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/io/arrays.hpp"

namespace tsched::detail {

/// With its dot, if it has one.
[[nodiscard]] inline std::string_view first_part(std::string_view name) {
  return name.substr(0, std::min(name.find('.'), name.size()) + 1);
}

/// What PyTorch's data parallelism, torch.compile, FSDP and activation checkpointing put before a module's names.
[[nodiscard]] inline bool is_wrapper(std::string_view part) {
  constexpr std::array<std::string_view, 4> wrappers{"module.", "_orig_mod.", "_fsdp_wrapped_module.",
                                                     "_checkpoint_wrapped_module."};
  return std::ranges::find(wrappers, part) != wrappers.end();
}

/// The name without its wrappers, but for those that `model` has in the same places.
[[nodiscard]] inline std::string unwrapped(std::string_view name, std::string_view model = {}) {
  std::string result;
  while (!name.empty()) {
    const std::string_view part = first_part(name);
    name.remove_prefix(part.size());
    const std::string_view expected = first_part(model);
    if (is_wrapper(part) && part != expected && part.substr(0, part.size() - 1) != expected) continue;
    result += part;
    model.remove_prefix(expected.size());
  }
  return result;
}

/// For names that differ only in wrappers: which of the model's each stands for, or nothing if that is not clear.
[[nodiscard]] inline std::optional<std::vector<std::string>> pair_names(std::vector<std::string> given,
                                                                        const std::vector<std::string>& own) {
  if (given.size() == 1 && own.size() == 1 && unwrapped(given[0], own[0]) == own[0]) return own;
  // The model tells these apart by parts that look like wrappers, so only one around all of them can go.
  const auto is_own = [&](const std::string& name) { return std::ranges::find(own, name) != own.end(); };
  while (!std::ranges::all_of(given, is_own)) {
    const std::string wrapper(first_part(given[0]));
    for (std::string& name : given) {
      if (!is_wrapper(wrapper) || !name.starts_with(wrapper)) return std::nullopt;
      name.erase(0, wrapper.size());
    }
  }
  return given;
}

/// The tensors under the model's own names, where theirs are those with wrappers. The others keep their names.
template <class T>
[[nodiscard]] LazyArrays under_own_names(LazyArrays tensors, const std::map<std::string, T>& model) {
  std::map<std::string, std::vector<std::string>> given;
  std::map<std::string, std::vector<std::string>> own;
  for (const auto& item : tensors) given[unwrapped(item.first)].push_back(item.first);
  for (const auto& item : model) own[unwrapped(item.first)].push_back(item.first);
  LazyArrays result;
  for (const auto& [bare, names] : given) {
    const std::vector<std::string> paired = pair_names(names, own[bare]).value_or(names);
    for (std::size_t i = 0; i < names.size(); ++i) result[paired[i]] = std::move(tensors.at(names[i]));
  }
  return result;
}

}  // namespace tsched::detail

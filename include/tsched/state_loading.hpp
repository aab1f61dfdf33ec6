#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tsched/io/arrays.hpp"
#include "tsched/state_store.hpp"

namespace tsched::detail {

/// What a checkpoint calls one rank's term of an accumulated gradient.
[[nodiscard]] inline std::string term_name(const std::string& name, int rank) { return cat(name, "@", rank); }

/// Why the array cannot be the entry's value, or nothing.
[[nodiscard]] inline std::string mismatch(const std::string& name, const StateStore::Entry& entry, const Array& array) {
  const DType wanted = entry.type.dtype;
  if (array.shape() != entry.file_sizes() || is_real(array.dtype()) != is_real(wanted)) {
    return cat("\"", name, "\" is ", array.dtype(), "[", join(array.shape()), "], not ", wanted, "[",
               join(entry.file_sizes()), "]");
  }
  if (is_integer(wanted) && array.dtype() != wanted &&
      array.cast(wanted).values<std::int64_t>() != array.values<std::int64_t>()) {
    return cat("\"", name, "\" has a value that does not fit in ", wanted);
  }
  return {};
}

/// Pairs a file's tensors with a state's, or throws an Error that lists all that do not pair.
class Loading {
 public:
  Loading(const StateStore& store, const Arrays& arrays, const std::vector<std::string>& skip)
      : store_(&store), arrays_(&arrays), skip_(&skip) {
    if (store.entries.empty() && !arrays.empty()) fail("the state is empty: load it after compiling a program with it");
    file_trains_ = has_optimizer(arrays);
    state_trains_ = has_optimizer(store.entries);
    for (const auto& [name, entry] : store.entries) {
      if (entry.role != Role::fault && !is_skipped(name)) match(name, entry);
    }
    for (const auto& [name, array] : arrays) {
      if (!store.entries.contains(name) && !is_skipped(name) && !may_be_unused(name)) note(unexpected_, name);
    }
    refuse_faults();
    check_skips();
  }

  [[nodiscard]] const std::map<std::string, const Array*>& matches() const { return matches_; }
  [[nodiscard]] bool passes_over_optimizer() const { return file_trains_ && !state_trains_; }

 private:
  [[nodiscard]] static bool is_under(std::string_view name, const std::string& prefix) {
    return name == prefix || name.starts_with(prefix.ends_with('.') ? prefix : prefix + ".");
  }

  [[nodiscard]] bool is_skipped(const std::string& name) const {
    return std::ranges::any_of(*skip_, [&](const std::string& prefix) { return is_under(name, prefix); });
  }

  [[nodiscard]] bool is_optimizers(const std::string& name) const {
    const auto known = store_->entries.find(name);
    return name.starts_with(optimizer_prefix) &&
           (known == store_->entries.end() || known->second.role == Role::progress);
  }

  template <class T>
  [[nodiscard]] bool has_optimizer(const std::map<std::string, T>& tensors) const {
    return std::ranges::any_of(tensors,
                               [&](const auto& item) { return is_optimizers(item.first) && !is_skipped(item.first); });
  }

  [[nodiscard]] bool resumes() const { return file_trains_ && state_trains_; }

  /// A program that only evaluates has no use for progress, and other ranks none for these ranks' terms.
  [[nodiscard]] bool may_be_unused(const std::string& name) const {
    if (name == seed_key || name == random_step_key) return true;
    if (!is_optimizers(name)) return false;
    const std::size_t at = name.rfind('@');
    return !state_trains_ || (at != std::string::npos && arrays_->contains(name.substr(0, at)));
  }

  /// This rank's own term, if as many ranks wrote the file.
  [[nodiscard]] std::string source_of(const std::string& name, const StateStore::Entry& entry) const {
    if (!entry.placement.averaged) return name;
    const int ranks = store_->sharding.ranks->size();
    const bool as_many = arrays_->contains(term_name(name, ranks - 1)) && !arrays_->contains(term_name(name, ranks));
    return as_many ? term_name(name, store_->rank()) : name;
  }

  void match(const std::string& name, const StateStore::Entry& entry) {
    const std::string source = source_of(name, entry);
    const auto found = arrays_->find(source);
    if (found == arrays_->end()) {
      if (entry.role == Role::progress ? resumes() : entry.role != Role::counter) note(missing_, source);
    } else if (std::string fault = mismatch(source, entry, found->second); !fault.empty()) {
      unsuited_.push_back(std::move(fault));
      optimizers_differ_ |= is_optimizers(name);
    } else {
      matches_[name] = &found->second;
    }
  }

  void note(std::vector<std::string>& list, const std::string& name) {
    list.push_back(cat("\"", name, "\""));
    optimizers_differ_ |= is_optimizers(name);
  }

  void refuse_faults() const {
    std::string text;
    const auto add = [&](const char* title, const std::vector<std::string>& list, const char* separator) {
      if (!list.empty()) text += cat("\n  ", list.size(), " ", title, ": ", join(list, separator));
    };
    add("missing", missing_, ", ");
    add("unexpected", unexpected_, ", ");
    add("of the wrong shape or type", unsuited_, "; ");
    if (optimizers_differ_)
      text += "\n  To start a new optimizer from these weights, load with {.skip = {\"optimizer\"}}.";
    if (!text.empty()) fail("the tensors do not match the state, so none was loaded", text);
  }

  /// A misspelt name would load what was to be left alone.
  void check_skips() const {
    for (const std::string& prefix : *skip_) {
      const auto is_named = [&](const auto& item) { return is_under(item.first, prefix); };
      const bool is_progress = is_under(optimizer_prefix, prefix) || is_under("random.", prefix);
      if (!is_progress && std::ranges::none_of(*arrays_, is_named) && std::ranges::none_of(store_->entries, is_named))
        fail("there is no tensor \"", prefix, "\" to skip");
    }
  }

  const StateStore* store_;
  const Arrays* arrays_;
  const std::vector<std::string>* skip_;
  bool file_trains_ = false;
  bool state_trains_ = false;
  bool optimizers_differ_ = false;
  std::map<std::string, const Array*> matches_;
  std::vector<std::string> missing_;
  std::vector<std::string> unexpected_;
  std::vector<std::string> unsuited_;
};

}  // namespace tsched::detail

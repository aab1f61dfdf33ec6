#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/core/pattern.hpp"
#include "tsched/io/arrays.hpp"
#include "tsched/io/tensor_names.hpp"
#include "tsched/state/conversion.hpp"
#include "tsched/state/state.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

/// What a checkpoint calls one rank's term of an accumulated gradient.
[[nodiscard]] inline std::string term_name(const std::string& name, int rank) { return cat(name, "@", rank); }

/// Pairs a file's tensors with a state's, or throws an Error that lists all that do not pair.
class Loading {
 public:
  Loading(StateStore& store, LazyArrays tensors, const LoadOptions& options)
      : store_(&store), tensors_(under_own_names(std::move(tensors), store.own_names)), options_(&options) {
    if (store.entries.empty() && !tensors_.empty())
      fail("the state is empty: load it after compiling a program with it");
    join_aliases();
    if (options.averaged) take_averages();
    file_trains_ = has_optimizer(tensors_);
    state_trains_ = has_optimizer(store.entries);
    for (const auto& [name, entry] : store.entries) {
      if (entry.is_persistent && !is_skipped(name)) match(name, entry);
    }
    for (const auto& [name, tensor] : tensors_) {
      // A model may have a parameter with no elements, for which there is no state.
      if (store.entries.contains(name) || std::ranges::count(tensor.shape, 0) > 0) continue;
      if (!is_skipped(name) && !may_be_unused(name)) note(unexpected_, name);
    }
    refuse_faults();
    check_skips();
  }

  /// Holds one tensor at a time. It reads them all twice, so that whatever can fail does before anything changes.
  void run() const {
    for (const auto& [name, tensor] : matches_) store_->check_rate(name, read_for(store_->at(name), tensor).bytes());
    for (const auto& [name, twin] : twins_) check_tied(name, twin);
    try {
      with_memory_to("go on", [&] {
        for (const auto& [name, tensor] : matches_) store_->write(name, read_for(store_->at(name), tensor).bytes());
      });
    } catch (const Error& error) {
      fail("the state is only partly loaded: ", error.what());
    }
    store_->passed_over_optimizer = file_trains_ && !state_trains_;
    for (auto& [name, entry] : store_->entries)
      entry.is_claimed |= (!options_->partial && !store_->is_stray(entry)) || is_skipped(name);
    store_->has_model = true;
  }

 private:
  /// Leaves each tied tensor under the state's name for it.
  void join_aliases() {
    for (const auto& [alias, name] : store_->own_names) {
      if (alias == name || !tensors_.contains(alias)) continue;
      const LazyArray tensor = tensors_.extract(alias).mapped();
      if (!tensors_.emplace(name, tensor).second) twins_.emplace_back(name, tensor);
    }
  }

  void check_tied(const std::string& name, const LazyArray& twin) const {
    const StateEntry& entry = store_->at(name);
    const auto first = matches_.find(name);
    if (first != matches_.end() &&
        (!mismatch(entry, twin).empty() || read_for(entry, twin) != read_for(entry, first->second)))
      fail("\"", first->second.name, "\" and \"", twin.name,
           "\" differ, but are tied in the state, so none was loaded");
  }

  /// Puts each average in its parameter's place, and drops the rest of the optimizer.
  void take_averages() {
    const std::string prefix = average_key("");
    LazyArrays averages;
    for (const auto& [name, tensor] : tensors_) {
      if (name.starts_with(prefix)) averages[name.substr(prefix.size())] = tensor;
    }
    if (averages.empty())
      fail("there is no average of the weights to load: that takes a checkpoint of a run with `ema_decay`");
    std::erase_if(tensors_, [&](const auto& item) { return is_optimizers(item.first); });
    averages.merge(tensors_);
    tensors_ = std::move(averages);
    twins_.clear();
  }

  /// An entry of `skip` may spell a name as the state does or as the file does.
  [[nodiscard]] bool is_named_by(const std::string& name, const std::string& prefix) const {
    if (!store_->entries.contains(name)) return matches_pattern(unwrapped(name, prefix), prefix);
    const auto given = tensors_.find(name);
    const auto matches = [&](const std::string& each) { return matches_pattern(each, prefix); };
    return matches(name) || std::ranges::any_of(store_->at(name).aliases, matches) ||
           (given != tensors_.end() && matches(given->second.name));
  }

  /// A slot, optimizer.KIND.PARAMETER, is skipped with its parameter.
  [[nodiscard]] bool is_skipped(const std::string& name) const {
    const std::size_t dot = is_optimizers(name) ? name.find('.', optimizer_prefix.size()) : std::string::npos;
    return std::ranges::any_of(options_->skip, [&](const std::string& prefix) {
      return is_named_by(name, prefix) || (dot != std::string::npos && is_named_by(name.substr(dot + 1), prefix));
    });
  }

  [[nodiscard]] bool is_optimizers(const std::string& name) const {
    const auto known = store_->entries.find(name);
    return name.starts_with(optimizer_prefix) &&
           (known == store_->entries.end() || known->second.role == Role::progress);
  }

  [[nodiscard]] static bool is_generators(std::string_view name) { return name == seed_key || name == random_step_key; }

  template <class T>
  [[nodiscard]] bool has_optimizer(const std::map<std::string, T>& tensors) const {
    return std::ranges::any_of(tensors,
                               [&](const auto& item) { return is_optimizers(item.first) && !is_skipped(item.first); });
  }

  [[nodiscard]] bool resumes() const { return file_trains_ && state_trains_; }

  /// A file of weights has no optimizer state, and a checkpoint of a run without random ops has no generator state.
  [[nodiscard]] bool may_be_absent(const std::string& name, const StateStore::Entry& entry) const {
    if (entry.role != Role::progress)
      return options_->partial || entry.role == Role::counter || (store_->is_stray(entry) && !has_layer_of(name));
    const auto draws = [](const auto& item) { return is_generators(item.first); };
    return !resumes() || (is_generators(name) && std::ranges::none_of(tensors_, draws));
  }

  [[nodiscard]] bool has_layer_of(const std::string& name) const {
    const std::string layer = name.substr(0, name.rfind('.') + 1);
    const auto first = tensors_.lower_bound(layer);
    return !layer.empty() && first != tensors_.end() && first->first.starts_with(layer);
  }

  /// A program that only evaluates needs no optimizer state, and a different number of ranks needs no per-rank terms.
  [[nodiscard]] bool may_be_unused(const std::string& name) const {
    if (is_generators(name)) return true;
    if (!is_optimizers(name)) return false;
    const std::size_t at = name.rfind('@');
    return !state_trains_ || (at != std::string::npos && tensors_.contains(name.substr(0, at)));
  }

  /// The name in the file of an entry's value: this rank's own term, if as many ranks wrote the file.
  [[nodiscard]] std::string source_of(const std::string& name, const StateStore::Entry& entry) const {
    if (!entry.placement.averaged) return name;
    const int ranks = store_->sharding.ranks->size();
    const bool as_many = tensors_.contains(term_name(name, ranks - 1)) && !tensors_.contains(term_name(name, ranks));
    return as_many ? term_name(name, store_->rank()) : name;
  }

  void match(const std::string& name, const StateStore::Entry& entry) {
    const std::string source = source_of(name, entry);
    auto found = tensors_.find(source);
    if (found == tensors_.end() && entry.stand_in && resumes()) {
      if (entry.stand_in->key.empty()) {
        matches_[name] = filled(entry, entry.stand_in->number);
        return;
      }
      found = tensors_.find(source_of(entry.stand_in->key, entry));
      if (found == tensors_.end()) return;  // That tensor's own entry lacks it too, and says so.
    }
    if (found == tensors_.end()) {
      if (!may_be_absent(name, entry)) note(missing_, source);
    } else if (std::string fault = mismatch(entry, found->second); !fault.empty()) {
      unsuited_.push_back(std::move(fault));
      optimizers_differ_ |= is_optimizers(name);
    } else {
      matches_[name] = found->second;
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
    if (!optimizers_differ_ && !missing_.empty() && unexpected_.empty() && unsuited_.empty())
      text += "\n  To load a part of a model, such as its trained tensors, pass {.partial = true}.";
    if (!text.empty()) fail("the tensors do not match the state, so none was loaded", text);
  }

  /// A misspelt name would load what was to be left alone.
  void check_skips() const {
    for (const std::string& prefix : options_->skip) {
      const auto is_named = [&](const auto& item) { return is_named_by(item.first, prefix); };
      const bool is_progress = matches_pattern(optimizer_prefix, prefix) || matches_pattern("random.", prefix);
      if (!is_progress && std::ranges::none_of(tensors_, is_named) && std::ranges::none_of(store_->entries, is_named))
        fail("there is no tensor \"", prefix, "\" to skip");
    }
  }

  StateStore* store_;
  LazyArrays tensors_;
  const LoadOptions* options_;
  /// Further copies of tied tensors, by the state's names.
  std::vector<std::pair<std::string, LazyArray>> twins_;
  bool file_trains_ = false;
  bool state_trains_ = false;
  bool optimizers_differ_ = false;
  LazyArrays matches_;
  std::vector<std::string> missing_;
  std::vector<std::string> unexpected_;
  std::vector<std::string> unsuited_;
};

}  // namespace tsched::detail

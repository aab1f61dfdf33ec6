#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tsched/algo/plan/load_profile.hpp"
#include "tsched/algo/plan/rerun_rules.hpp"

namespace tsched::detail::planning {

/// Runs of tasks in a row of slots with gaps between them, so that one can be added without moving the rest. A run
/// reads the latest version before it, so lifetimes follow from the runs alone. Edits can be undone until `commit`,
/// and may pass through illegal states.
class Sequence {
 public:
  using Slot = std::size_t;

  struct Use {
    std::uint32_t slot = 0;
    Access access = Access::read;
  };

  /// Slots from one run to the next, when they are evenly spaced.
  static constexpr Slot spacing = 8;

  Sequence(const RerunRules& rules, const Indices& tasks)
      : rules_(rules), runs_(rules.operands.size()), uses_(rules.bytes.size()) {
    assign(tasks);
  }

  /// Starts again with these runs, evenly spaced.
  void assign(const Indices& tasks) {
    work_ += load_.work();
    slots_.assign((tasks.size() + 3) * spacing, vacant);
    load_ = LoadProfile(slots_.size() + 1);
    for (Indices& runs : runs_) runs.clear();
    for (std::vector<Use>& uses : uses_) uses.clear();
    price_ = 0;
    extra_runs_ = 0;
    for (const std::size_t i : indices_of(tasks)) insert(tasks[i], (i + 2) * spacing);
    commit();
  }

  [[nodiscard]] Indices tasks() const {
    Indices result;
    for (const std::uint32_t task : slots_) {
      if (task != vacant) result.push_back(task);
    }
    return result;
  }

  [[nodiscard]] Slot slots() const { return slots_.size(); }
  [[nodiscard]] bool occupied(Slot slot) const { return slots_[slot] != vacant; }
  [[nodiscard]] std::size_t task_at(Slot slot) const { return slots_[slot]; }
  /// The slots of a task's runs, rising.
  [[nodiscard]] const Indices& runs(std::size_t task) const { return runs_[task]; }
  [[nodiscard]] Slot first_run(std::size_t task) const { return runs_[task].empty() ? none : runs_[task].front(); }
  [[nodiscard]] const std::vector<Use>& uses(std::size_t buffer) const { return uses_[buffer]; }
  /// Whether the task has a run that only rematerializes: a second one, or any run of a spare.
  [[nodiscard]] bool has_extra_run(std::size_t task) const {
    return runs_[task].size() > 1 || (!runs_[task].empty() && rules_.spare(task));
  }
  [[nodiscard]] std::int64_t extra_runs() const { return extra_runs_; }
  /// Of the extra runs.
  [[nodiscard]] std::int64_t price() const { return price_; }
  /// How much the sum of live bytes over all slots has grown since the last `commit`.
  [[nodiscard]] double area_change() const { return area_change_; }
  [[nodiscard]] LoadProfile& load() { return load_; }
  [[nodiscard]] std::int64_t work() const { return work_ + load_.work(); }

  /// The index in `uses(buffer)` of the first use at or after `slot`.
  [[nodiscard]] std::size_t use_from(std::size_t buffer, Slot slot) const {
    const std::vector<Use>& uses = uses_[buffer];
    return std::partition_point(uses.begin(), uses.end(), [&](Use use) { return use.slot < slot; }) - uses.begin();
  }

  /// The nearest vacant slot beyond `slot`, or `none` if there is none close by.
  [[nodiscard]] Slot vacancy(Slot slot, bool later) const {
    constexpr int reach = 64;
    for (int i = 0; i < reach; ++i) {
      slot = later ? slot + 1 : slot - 1;
      if (slot >= slots()) break;
      if (!occupied(slot)) return slot;
    }
    return none;
  }

  void add(std::size_t task, Slot slot) {
    insert(task, slot);
    journal_.push_back({task, slot, true});
  }

  void remove(Slot slot) {
    journal_.push_back({task_at(slot), slot, false});
    erase(slot);
  }

  /// Removes the extra runs that the edits left unread, and says whether the sequence is legal.
  [[nodiscard]] bool prune_and_check() {
    for (const Edit edit : journal_) {
      if (!in_order(edit.task)) return false;
    }
    for (std::size_t seen = 0; seen < journal_.size();) {  // pruning adds to the journal
      const Edit edit = journal_[seen++];
      for (const auto [buffer, access] : rules_.operands[edit.task]) {
        // Only the version written just before the edit can have lost its last reader.
        const std::size_t next = use_from(buffer, edit.slot);
        if (next > 0 && uses_[buffer][next - 1].access == Access::write) prune(uses_[buffer][next - 1].slot);
      }
      if (edit.added && occupied(edit.slot)) prune(edit.slot);
    }
    return true;
  }

  void commit() {
    journal_.clear();
    area_change_ = 0;
  }

  void roll_back() {
    for (const std::size_t i : indices_down(journal_)) {
      const Edit edit = journal_[i];
      edit.added ? erase(edit.slot) : insert(edit.task, edit.slot);
    }
    commit();
  }

 private:
  static constexpr std::uint32_t vacant = ~std::uint32_t{0};

  struct Edit {
    std::size_t task = 0;
    Slot slot = 0;
    bool added = false;
  };

  [[nodiscard]] bool precedes_dependents(std::size_t task, Slot slot) {
    const Indices& dependents = rules_.dependents[task];
    work_ += std::ssize(dependents);
    return std::all_of(dependents.begin(), dependents.end(),
                       [&](std::size_t other) { return slot < first_run(other); });
  }

  [[nodiscard]] bool in_order(std::size_t task) {
    const Indices& runs = runs_[task];
    if (runs.empty()) return rules_.spare(task);
    work_ += 1 + std::ssize(rules_.needs[task]) + std::ssize(rules_.overwritten[task]);
    for (const std::size_t other : rules_.needs[task]) {
      if (first_run(other) > runs.front()) return false;
    }
    for (const std::size_t update : rules_.problem.overwriters[task]) {
      if (first_run(update) < runs.back()) return false;
    }
    for (const std::size_t reader : rules_.overwritten[task]) {
      if (!runs_[reader].empty() && runs_[reader].back() > runs.front()) return false;
    }
    return precedes_dependents(task, runs.front());
  }

  void prune(Slot slot) {
    const std::size_t task = task_at(slot);
    if (!has_extra_run(task)) return;
    for (const auto [buffer, access] : rules_.operands[task]) {
      if (access == Access::write && !ends_version(uses_[buffer], use_from(buffer, slot))) return;
    }
    const Indices& runs = runs_[task];
    if (slot > runs.front() || runs.size() == 1 || precedes_dependents(task, runs[1])) remove(slot);
  }

  [[nodiscard]] static bool ends_version(const std::vector<Use>& uses, std::size_t i) {
    return i + 1 == uses.size() || uses[i + 1].access == Access::write;
  }

  [[nodiscard]] static Slot release_slot(Use use) { return use.slot + (use.access == Access::consume ? 0 : 1); }

  void change(Slot slot, std::int64_t bytes) {
    load_.add_from(slot, bytes);
    area_change_ -= static_cast<double>(bytes) * static_cast<double>(slot);
  }

  /// Adds what `uses[i]` does to the load, or takes that away if `bytes` is negative.
  void account(const std::vector<Use>& uses, std::size_t i, std::int64_t bytes) {
    const bool writes = uses[i].access == Access::write;
    const bool ends = ends_version(uses, i);
    if (writes) change(uses[i].slot, bytes);
    if (ends) change(release_slot(uses[i]), -bytes);
    // The previous use frees the buffer if this one writes. Without this one, it would free it if `ends`.
    if (i > 0 && writes != ends) change(release_slot(uses[i - 1]), writes ? -bytes : bytes);
    work_ += 1 + std::ssize(uses) / 64;
  }

  void account_run(std::size_t task, Slot slot, int sign) {
    if (has_extra_run(task)) {
      price_ += sign * rules_.prices[task];
      extra_runs_ += sign;
    }
    if (rules_.workspaces[task] > 0) load_.move(slot + 1, slot, sign * rules_.workspaces[task]);
  }

  void insert(std::size_t task, Slot slot) {
    slots_[slot] = static_cast<std::uint32_t>(task);
    runs_[task].insert(std::lower_bound(runs_[task].begin(), runs_[task].end(), slot), slot);
    account_run(task, slot, +1);
    for (const auto [buffer, access] : rules_.operands[task]) {
      const std::size_t i = use_from(buffer, slot);
      uses_[buffer].insert(uses_[buffer].begin() + static_cast<std::ptrdiff_t>(i),
                           {static_cast<std::uint32_t>(slot), access});
      account(uses_[buffer], i, rules_.bytes[buffer]);
    }
  }

  void erase(Slot slot) {
    const std::size_t task = task_at(slot);
    for (const auto [buffer, access] : rules_.operands[task]) {
      const std::size_t i = use_from(buffer, slot);
      account(uses_[buffer], i, -rules_.bytes[buffer]);
      uses_[buffer].erase(uses_[buffer].begin() + static_cast<std::ptrdiff_t>(i));
    }
    account_run(task, slot, -1);
    std::erase(runs_[task], slot);
    slots_[slot] = vacant;
  }

  const RerunRules& rules_;
  std::vector<std::uint32_t> slots_;
  Adjacency runs_;
  /// For each buffer, by slot.
  std::vector<std::vector<Use>> uses_;
  LoadProfile load_;
  std::vector<Edit> journal_;
  std::int64_t price_ = 0;
  std::int64_t extra_runs_ = 0;
  double area_change_ = 0;
  std::int64_t work_ = 0;
};

}  // namespace tsched::detail::planning

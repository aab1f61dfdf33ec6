#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tsched/algo/plan/sequence.hpp"
#include "tsched/algo/random.hpp"

namespace tsched::detail::planning {

/// The annealer's moves: random edits of a sequence. After one returns false, the caller must roll the sequence back.
class Moves {
 public:
  using Slot = Sequence::Slot;

  Moves(const RerunRules& rules, Sequence& sequence, Random& random)
      : rules_(rules), sequence_(sequence), random_(random) {}

  /// Biases the moves toward this slot, where the load is highest.
  void focus_on(Slot slot) { focus_ = slot; }

  /// Edges looked at, beyond the work that the sequence counts.
  [[nodiscard]] std::int64_t work() const { return work_; }

  /// Moves one run to another place between its inputs and its readers.
  bool shift() {
    const Slot from = random_run();
    if (from == none) return false;
    const std::size_t task = sequence_.task_at(from);
    const bool later = random_.one_in(2);
    work_ += std::ssize(in_the_way(task, later)) / 4;
    const Slot bound = later ? next_dependent(task, from) : last_needed(task);
    const std::size_t room = later ? bound - from : from - bound;
    if (room <= Sequence::spacing) return false;
    const std::size_t distance = random_.one_in(2) ? room : random_.up_to(room);
    const Slot to = sequence_.vacancy(later ? from + distance : from - distance, !later);
    if (to == none || (to > from) != later || !passes_a_run(std::min(from, to), std::max(from, to))) return false;
    sequence_.remove(from);
    sequence_.add(task, to);
    return true;
  }

  /// Moves one run, together with the few that would otherwise be in its way.
  bool shift_group() {
    const Slot from = random_run();
    if (from == none) return false;
    const bool later = random_.one_in(2);
    const std::size_t room = (later ? sequence_.slots() - 1 - from : from) / Sequence::spacing;
    if (room == 0) return false;
    const std::size_t distance = random_.up_to(room) * Sequence::spacing;
    return shift_group(from, later ? from + distance : from - distance, largest_group);
  }

  /// Frees a buffer between two uses, by rerunning its producer, and perhaps that one's producers, before the second.
  bool rematerialize() {
    const auto [buffer, reader] = random_gap();
    if (buffer == none) return false;

    const bool merges = random_.one_in(2);
    const bool thorough = random_.one_in(2);
    wanted_.assign(1, buffer);
    Slot cursor = reader;
    for (std::size_t left = random_.up_to(longest_chain); left > 0 && !wanted_.empty();) {
      const std::size_t next = take(wanted_, [&](std::size_t b) { return rules_.depth[b]; });
      if (next != buffer && (!kept_for(next, cursor, reader) || (!thorough && random_.one_in(3)))) continue;
      if (cursor = sequence_.vacancy(cursor, false); cursor == none) return false;
      if (merges) drop_next_writer(next, reader);
      if (!add_producer(next, cursor, reader)) return false;
      --left;
    }
    return true;
  }

  /// Removes an extra run, so that its readers take an earlier version.
  bool drop() {
    constexpr int tries = 4;
    for (int i = 0; i < tries; ++i) {
      const std::size_t task = random_.below(rules_.operands.size());
      if (!sequence_.has_extra_run(task)) continue;
      const Indices& runs = sequence_.runs(task);
      const std::size_t kept = rules_.spare(task) ? 0 : 1;
      sequence_.remove(runs[kept + random_.below(runs.size() - kept)]);
      return true;
    }
    return false;
  }

 private:
  static constexpr std::size_t longest_chain = 32;
  static constexpr std::size_t largest_group = 6;
  /// A state update may have to take a whole optimizer with it.
  static constexpr std::size_t most_delayed = 48;

  /// Removes the item with the greatest key.
  template <std::invocable<std::size_t> Key>
  static std::size_t take(Indices& items, Key key) {
    const std::size_t item =
        *std::max_element(items.begin(), items.end(), [&](std::size_t a, std::size_t b) { return key(a) < key(b); });
    std::erase(items, item);
    return item;
  }

  /// A buffer that lies unused for a while, and the slot that next reads it.
  std::pair<std::size_t, Slot> random_gap() {
    constexpr int tries = 4;
    const bool focused = !random_.one_in(8);
    for (int attempt = 0; attempt < tries; ++attempt) {
      const std::size_t buffer = random_.below(rules_.producers.size());
      const std::vector<Sequence::Use>& uses = sequence_.uses(buffer);
      if (uses.size() < 2 || rules_.producers[buffer].empty()) continue;
      const std::size_t i = focused ? sequence_.use_from(buffer, focus_) : 1 + random_.below(uses.size() - 1);
      if (i == 0 || i == uses.size() || uses[i].access == Access::write) continue;
      if (uses[i].slot - uses[i - 1].slot > Sequence::spacing) return {buffer, uses[i].slot};
    }
    return {none, none};
  }

  /// Half the time, one near the focus.
  Slot random_run() {
    if (random_.one_in(2)) {
      const std::size_t distance = random_.up_to(sequence_.slots() / Sequence::spacing) * Sequence::spacing;
      Slot slot = focus_ - distance + random_.below(2 * distance);
      while (slot < sequence_.slots() && !sequence_.occupied(slot)) ++slot;
      return slot < sequence_.slots() ? slot : none;
    }
    const Indices& runs = sequence_.runs(random_.below(rules_.operands.size()));
    return runs.empty() ? none : random_.among(runs);
  }

  [[nodiscard]] const Indices& in_the_way(std::size_t task, bool later) const {
    return later ? rules_.dependents[task] : rules_.needs[task];
  }

  [[nodiscard]] bool passes_a_run(Slot low, Slot high) const {
    for (Slot slot = low + 1; slot < high; ++slot) {
      if (sequence_.occupied(slot)) return true;
    }
    return false;
  }

  [[nodiscard]] Slot last_needed(std::size_t task) const {
    Slot last = 0;
    for (const std::size_t other : rules_.needs[task]) last = std::max(last, sequence_.first_run(other));
    return last;
  }

  [[nodiscard]] Slot next_dependent(std::size_t task, Slot slot) const {
    Slot next = sequence_.slots() - 1;
    if (slot == sequence_.first_run(task)) {
      for (const std::size_t other : rules_.dependents[task]) next = std::min(next, sequence_.first_run(other));
    }
    for (const auto [buffer, access] : rules_.operands[task]) {
      if (access != Access::write) continue;
      const std::size_t i = sequence_.use_from(buffer, slot + 1);
      if (i < sequence_.uses(buffer).size()) next = std::min<Slot>(next, sequence_.uses(buffer)[i].slot);
    }
    return next;
  }

  /// Puts the run at `from` just beyond `to`, and beyond it in turn the runs that it must not pass.
  bool shift_group(Slot from, Slot to, std::size_t most) {
    const bool later = to > from;
    group_.assign(1, from);
    while (!group_.empty()) {
      from = take(group_, [&](Slot slot) { return later ? none - slot : slot; });
      const std::size_t task = sequence_.task_at(from);
      if (to = sequence_.vacancy(to, later); to == none || most-- == 0) return false;
      work_ += std::ssize(in_the_way(task, later)) / 4;
      for (const std::size_t other : in_the_way(task, later)) {
        for (const Slot slot : sequence_.runs(other)) {
          if (std::min(from, to) < slot && slot < std::max(from, to)) group_.push_back(slot);
        }
      }
      if (group_.size() > 2 * most) return false;
      sequence_.remove(from);
      sequence_.add(task, to);
    }
    return true;
  }

  /// Whether the buffer stays in memory only for the new runs, which lie from `cursor` up to `reader`.
  [[nodiscard]] bool kept_for(std::size_t buffer, Slot cursor, Slot reader) const {
    const std::vector<Sequence::Use>& uses = sequence_.uses(buffer);
    const std::size_t first = sequence_.use_from(buffer, cursor);
    if (first == uses.size() || uses[first].access == Access::write) return false;
    const std::size_t beyond = sequence_.use_from(buffer, reader);
    return beyond == uses.size() || uses[beyond].access == Access::write;
  }

  void drop_next_writer(std::size_t buffer, Slot slot) {
    const std::vector<Sequence::Use>& uses = sequence_.uses(buffer);
    std::size_t i = sequence_.use_from(buffer, slot);
    while (i < uses.size() && uses[i].access != Access::write) ++i;
    if (i < uses.size()) sequence_.remove(uses[i].slot);
  }

  bool add_producer(std::size_t buffer, Slot slot, Slot reader) {
    const std::size_t task = random_.among(rules_.producers[buffer]);
    sequence_.add(task, slot);
    for (const std::size_t update : rules_.problem.overwriters[task]) {
      const Slot early = sequence_.first_run(update);
      if (early < slot && !shift_group(early, reader - 1, most_delayed)) return false;
    }
    for (const auto [input, access] : rules_.operands[task]) {
      if (wanted_.size() == 2 * longest_chain) break;
      if (access != Access::write && !rules_.producers[input].empty()) wanted_.push_back(input);
    }
    return true;
  }

  const RerunRules& rules_;
  Sequence& sequence_;
  Random& random_;
  Slot focus_ = 0;
  std::int64_t work_ = 0;
  /// Scratch: buffers to rematerialize, and slots to move.
  Indices wanted_, group_;
};

}  // namespace tsched::detail::planning

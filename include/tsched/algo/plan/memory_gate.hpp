#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tsched/algo/plan/load_profile.hpp"
#include "tsched/algo/plan/unroll.hpp"

namespace tsched::detail::planning {

/// Keeps a list scheduler under a cap on live bytes, without deadlock. It is the banker's algorithm: a run may
/// start if it fits now, and if the runs not yet started would then still fit when run one by one in their order.
class MemoryGate {
 public:
  MemoryGate(const Unrolled& unrolled, std::int64_t cap)
      : unrolled_(unrolled), rest_(unrolled.runs.size() + 1), started_(unrolled.runs.size()), cap_(cap) {
    for (const Value& value : unrolled.values) {
      states_.push_back({.unstarted = value.users.size(), .unfinished = value.users.size()});
    }
    for (const Run& run : unrolled.runs) {
      Indices taken;
      for (const auto [from, to] : run.in_place) {
        const Value& value = unrolled.values[from];
        if (value.users.size() > value.writers + 1 || states_[from].reused_in_place || contains(taken, to)) continue;
        states_[from].reused_in_place = true;
        taken.push_back(to);
      }
    }
    for (const std::size_t value : indices_of(states_)) {
      rest_.move(release_slot(value, states_[value].unstarted), unrolled.values[value].users.front(), bytes(value));
    }
  }

  [[nodiscard]] bool admits(std::size_t run) {
    if (live_ + taken_by(run) > cap_) return false;
    // `rest_` counts only the in-place reuse that holds under any timing, so it may be over the cap from the start.
    const std::int64_t allowed = std::max(cap_, rest_.peak());
    project(run, +1);
    const bool fits = rest_.peak() <= allowed;
    project(run, -1);
    return fits;
  }

  void start(std::size_t run) {
    live_ += taken_by(run);
    project(run, +1);
    for (const std::size_t value : unrolled_.runs[run].values) {
      states_[value].unstarted = unstarted_after(value, run);
      states_[value].allocated = true;
    }
    started_[run] = true;
  }

  void finish(std::size_t run) {
    for (const std::size_t value : unrolled_.runs[run].values) {
      if (--states_[value].unfinished == 0 && !states_[value].reused_in_place) live_ -= bytes(value);
    }
  }

 private:
  struct State {
    /// The value's users from this index on have all started.
    std::size_t unstarted = 0;
    std::size_t unfinished = 0;
    bool allocated = false;
    /// Its only reader works in place, whatever the timing.
    bool reused_in_place = false;
  };

  [[nodiscard]] std::int64_t bytes(std::size_t value) const { return unrolled_.values[value].bytes; }

  [[nodiscard]] std::size_t release_slot(std::size_t value, std::size_t unstarted) const {
    return unstarted == 0 ? 0 : unrolled_.values[value].users[unstarted - 1] + (states_[value].reused_in_place ? 0 : 1);
  }

  [[nodiscard]] std::size_t unstarted_after(std::size_t value, std::size_t run) const {
    const Indices& users = unrolled_.values[value].users;
    std::size_t count = states_[value].unstarted;
    while (count > 0 && (users[count - 1] == run || started_[users[count - 1]])) --count;
    return count;
  }

  [[nodiscard]] std::int64_t taken_by(std::size_t run) const {
    std::int64_t taken = 0;
    for (const std::size_t value : unrolled_.runs[run].values) {
      if (!states_[value].allocated) taken += bytes(value);
      if (states_[value].reused_in_place && unrolled_.values[value].users.back() == run) taken -= bytes(value);
    }
    return taken;
  }

  /// Takes the run out of `rest_` if `sign` is +1, or puts it back if it is -1.
  void project(std::size_t run, int sign) {
    for (const std::size_t value : unrolled_.runs[run].values) {
      const State& state = states_[value];
      if (!state.allocated) rest_.move(unrolled_.values[value].users.front(), 0, sign * bytes(value));
      const std::size_t unstarted = unstarted_after(value, run);
      if (unstarted == state.unstarted) continue;
      rest_.move(release_slot(value, state.unstarted), release_slot(value, unstarted), -sign * bytes(value));
    }
  }

  const Unrolled& unrolled_;
  std::vector<State> states_;
  /// The load if everything running ended, and the rest then ran in order.
  LoadProfile rest_;
  std::vector<bool> started_;
  std::int64_t cap_;
  std::int64_t live_ = 0;
};

}  // namespace tsched::detail::planning

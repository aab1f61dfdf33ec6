#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <vector>

#include "tsched/backend/backend.hpp"

namespace tsched::detail::host {

/// A user's op may throw when state is half updated, even by the op itself. So a run that has one starts with a copy of
/// the state that it changes.
class StateBackup {
 public:
  using Copy = std::vector<std::vector<std::byte>>;

  StateBackup(const Plan& plan, const std::vector<Arguments>& steps, Half half) {
    if (!may_throw(plan)) return;
    std::vector<bool> is_state(plan.tasks.buffers.size());
    for (const External& external : plan.externals) is_state[external.buffer] = external.kind == External::Kind::state;
    for (auto [step, end] = steps_in(plan, half); step < end; ++step) {
      const algo::Task& task = plan.tasks.tasks[plan.schedule.steps[step].task];
      std::vector<std::size_t> arguments = task.reads;
      arguments.insert(arguments.end(), task.writes.begin(), task.writes.end());
      for (const std::size_t buffer : changed_by(task)) {
        std::byte* start = steps[step].buffers[std::ranges::find(arguments, buffer) - arguments.begin()];
        if (is_state[buffer]) changed_[start] = plan.tasks.buffers[buffer].bytes;
      }
    }
  }

  [[nodiscard]] Copy take() const {
    Copy copy;
    for (const auto& [start, bytes] : changed_) copy.emplace_back(start, start + bytes);
    return copy;
  }

  void restore(const Copy& copy) const {
    for (auto saved = copy.begin(); const auto& [start, bytes] : changed_) std::copy_n(saved++->data(), bytes, start);
  }

 private:
  [[nodiscard]] static bool may_throw(const Plan& plan) {
    return std::ranges::any_of(plan.kernels, [](const Kernel& kernel) {
      return kernel.is_users() ||
             std::ranges::any_of(kernel.bodies, [](const std::shared_ptr<Plan>& body) { return may_throw(*body); });
    });
  }

  /// The size of each state, by its address.
  std::map<std::byte*, std::int64_t> changed_;
};

}  // namespace tsched::detail::host

#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <vector>

#include "tsched/algo/task_graph.hpp"
#include "tsched/core/error.hpp"

namespace tsched::detail::planning {

/// What the waits and the stream order of a schedule prove, as a vector clock for each step.
class StepOrder {
 public:
  explicit StepOrder(const algo::Schedule& schedule) {
    std::map<int, std::size_t> lanes;  // stream numbers may have gaps
    for (const algo::Step& step : schedule.steps)
      lane_.push_back(lanes.try_emplace(step.stream, lanes.size()).first->second);
    width_ = lanes.size();
    clocks_.resize(lane_.size() * width_);
    Indices tails(width_, none);
    for (std::size_t step = 0; step < lane_.size(); ++step) {
      previous_.push_back(std::exchange(tails[lane_[step]], step));
      if (previous_[step] != none) follow(step, previous_[step]);
      for (const std::size_t wait : schedule.steps[step].waits) {
        if (wait >= step) fail("step ", step, " waits for step ", wait, ", which is not launched before it");
        follow(step, wait);
      }
    }
  }

  /// Whether `early` always ends before `late` starts.
  [[nodiscard]] bool precedes(std::size_t early, std::size_t late) const {
    return clocks_[late * width_ + lane_[early]] > early;
  }

  /// The step before it on its stream, or `none`.
  [[nodiscard]] std::size_t previous(std::size_t step) const { return previous_[step]; }

  [[nodiscard]] bool precedes_any(std::size_t early, const Indices& steps) const {
    return std::any_of(steps.begin(), steps.end(), [&](std::size_t late) { return precedes(early, late); });
  }

 private:
  void follow(std::size_t step, std::size_t earlier) {
    std::size_t* clock = &clocks_[step * width_];
    for (std::size_t i = 0; i < width_; ++i) clock[i] = std::max(clock[i], clocks_[earlier * width_ + i]);
    clock[lane_[earlier]] = std::max(clock[lane_[earlier]], earlier + 1);
  }

  Indices lane_, previous_, clocks_;
  std::size_t width_ = 0;
};

}  // namespace tsched::detail::planning

#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "tsched/algo/dag.hpp"
#include "tsched/algo/ranges.hpp"

// List scheduling on a simulated device.

namespace tsched::detail::planning {

struct Timing {
  double cost = 0;
  double share = 0;
};

/// Work to be run once each, numbered in a topological order that also breaks ties.
struct Jobs {
  Adjacency inputs;
  std::vector<Timing> timings;

  [[nodiscard]] std::size_t size() const { return timings.size(); }
};

/// When jobs run. Time is in *ticks*, one for each job that starts, which keeps jobs of no duration apart. Job j runs
/// from `begin[j]` to `end[j]`, so it is over before job k starts if `end[j] <= begin[k]`.
struct Timeline {
  /// The jobs by `begin`.
  Indices order;
  Indices begin, end;
  double makespan = 0;

  /// One job after another.
  [[nodiscard]] static Timeline serial(const Jobs& jobs) {
    Timeline timeline;
    for (const std::size_t job : indices_of(jobs)) {
      timeline.order.push_back(job);
      timeline.end.push_back(job + 1);
      timeline.makespan += jobs.timings[job].cost;
    }
    timeline.begin = timeline.order;
    return timeline;
  }
};

/// Each job's bottom level: the cost of the longest path that starts with it.
[[nodiscard]] inline std::vector<double> bottom_levels(const Jobs& jobs) {
  std::vector<double> bottom_level(jobs.size());
  for (const std::size_t job : indices_down(jobs)) {
    bottom_level[job] += jobs.timings[job].cost;
    for (const std::size_t input : jobs.inputs[job])
      bottom_level[input] = std::max(bottom_level[input], bottom_level[job]);
  }
  return bottom_level;
}

/// A lower bound on the makespan with this many streams.
[[nodiscard]] inline double least_makespan(const Jobs& jobs, std::size_t streams) {
  double work = 0;
  double filled = 0;
  for (const auto [cost, share] : jobs.timings) {
    work += cost;
    filled += cost * share;
  }
  double least = std::max(filled, work / static_cast<double>(streams));
  for (const double path : bottom_levels(jobs)) least = std::max(least, path);
  return least;
}

/// Processor sharing: when the running jobs ask for more than the whole device, all slow down in proportion.
class Device {
 public:
  struct Running {
    std::size_t job = 0;
    double left = 0;
    double share = 0;
  };

  void start(std::size_t job, Timing timing) { running_.push_back({job, timing.cost, timing.share}); }

  /// Moves on to the next time that jobs end, and returns them.
  const Indices& advance() {
    double step = running_.front().left;
    for (const Running& run : running_) step = std::min(step, run.left);
    now_ += step * std::max(1.0, filled());
    ended_.clear();
    for (Running& run : running_) {
      run.left -= step;
      if (run.left <= 0) ended_.push_back(run.job);
    }
    std::erase_if(running_, [](const Running& run) { return run.left <= 0; });
    return ended_;
  }

  [[nodiscard]] double filled() const {
    double sum = 0;
    for (const Running& run : running_) sum += run.share;
    return sum;
  }

  [[nodiscard]] const std::vector<Running>& running() const { return running_; }
  [[nodiscard]] double now() const { return now_; }

 private:
  std::vector<Running> running_;
  Indices ended_;
  double now_ = 0;
};

/// The time that the jobs take if each starts as soon as its `predecessors` end, as in a CUDA graph.
[[nodiscard]] inline double simulate(const Adjacency& predecessors, const std::vector<Timing>& timings) {
  const Adjacency successors = transposed(predecessors);
  Indices waiting = degrees(predecessors);
  Device device;
  for (const std::size_t job : indices_of(waiting)) {
    if (waiting[job] == 0) device.start(job, timings[job]);
  }
  while (!device.running().empty()) {
    for (const std::size_t job : device.advance()) {
      for (const std::size_t next : successors[job]) {
        if (--waiting[next] == 0) device.start(next, timings[next]);
      }
    }
  }
  return device.now();
}

/// Decides whether a ready job may start. On an idle device, the lowest-numbered job left starts whatever it says.
template <class G>
concept Gate = requires(G& gate, std::size_t job) {
  { gate.admits(job) } -> std::same_as<bool>;
  gate.start(job);
  gate.finish(job);
};

struct OpenGate {
  static bool admits(std::size_t /*job*/) { return true; }
  static void start(std::size_t /*job*/) {}
  static void finish(std::size_t /*job*/) {}
};

/// Whenever a stream is free, starts the ready job of highest priority that the gate admits.
template <Gate G>
class ListScheduler {
 public:
  ListScheduler(const Jobs& jobs, std::size_t streams, const std::vector<double>& priorities, G gate)
      : jobs_(jobs),
        streams_(streams),
        priorities_(priorities),
        gate_(std::move(gate)),
        waiting_(degrees(jobs.inputs)),
        timeline_{.order = {}, .begin = Indices(jobs.size(), none), .end = Indices(jobs.size())} {}

  [[nodiscard]] Timeline run() && {
    const Adjacency successors = transposed(jobs_.inputs);
    for (const std::size_t job : indices_of(jobs_)) {
      if (waiting_[job] == 0) ready_.insert(key(job));
    }
    while (!ready_.empty() || !device_.running().empty()) {
      start_what_fits();
      for (const std::size_t job : device_.advance()) {
        timeline_.end[job] = timeline_.order.size();
        gate_.finish(job);
        for (const std::size_t next : successors[job]) {
          if (--waiting_[next] == 0) ready_.insert(key(next));
        }
      }
    }
    timeline_.makespan = device_.now();
    return std::move(timeline_);
  }

 private:
  /// How many jobs the gate may refuse at one event. Without a limit, a wide graph would take quadratic time.
  static constexpr int most_refusals = 24;

  [[nodiscard]] std::pair<double, std::size_t> key(std::size_t job) const { return {-priorities_[job], job}; }

  /// Nothing is gained by running beside a job that fills the device, except by a copy or a job of higher priority.
  [[nodiscard]] bool has_room_for(std::size_t job) const {
    const auto& running = device_.running();
    if (running.size() >= streams_) return false;
    return jobs_.timings[job].share == 0 ||
           std::none_of(running.begin(), running.end(), [&](const Device::Running& run) {
             return run.share >= 1 && priorities_[run.job] >= priorities_[job];
           });
  }

  void start_what_fits() {
    int refusals = 0;
    for (auto next = ready_.begin(); next != ready_.end() && refusals < most_refusals;) {
      const std::size_t job = (next++)->second;
      if (!has_room_for(job)) return;
      if (gate_.admits(job)) {
        start(job);
      } else {
        ++refusals;
      }
    }
    for (; lowest_ < jobs_.size(); ++lowest_) {
      if (timeline_.begin[lowest_] != none) continue;
      if (waiting_[lowest_] > 0 || !has_room_for(lowest_)) return;
      if (!device_.running().empty() && !gate_.admits(lowest_)) return;
      start(lowest_);
    }
  }

  void start(std::size_t job) {
    ready_.erase(key(job));
    gate_.start(job);
    device_.start(job, jobs_.timings[job]);
    timeline_.begin[job] = timeline_.order.size();
    timeline_.order.push_back(job);
  }

  const Jobs& jobs_;
  std::size_t streams_;
  const std::vector<double>& priorities_;
  G gate_;
  Indices waiting_;
  Timeline timeline_;
  std::set<std::pair<double, std::size_t>> ready_;
  std::size_t lowest_ = 0;
  Device device_;
};

template <Gate G = OpenGate>
[[nodiscard]] Timeline list_schedule(const Jobs& jobs, std::size_t streams, const std::vector<double>& priorities,
                                     G gate = {}) {
  return ListScheduler<G>(jobs, streams, priorities, std::move(gate)).run();
}

}  // namespace tsched::detail::planning

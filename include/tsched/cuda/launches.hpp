#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "tsched/algo/instantiate.hpp"
#include "tsched/backend/user_kernel.hpp"
#include "tsched/cuda/conditional.hpp"
#include "tsched/cuda/nvtx.hpp"
#include "tsched/cuda/tuning/candidate.hpp"

namespace tsched::detail::cuda {

/// A plan's steps with their kernels and addresses.
struct Launches {
  const Plan* plan = nullptr;
  /// By `Kernel::number`.
  std::vector<Candidate> candidates{};
  /// One for each step.
  std::vector<Arguments> arguments{};
  /// The loop control kernel, if there is a loop or a branch.
  std::shared_ptr<const Module> control{};
  const void* loop_control = nullptr;

  [[nodiscard]] bool is_generated(std::size_t index) const {
    const Kernel& kernel = plan->kernels[plan->schedule.steps[index].task];
    return !kernel.is_users() && kernel.bodies.empty() &&
           vendor_of(candidates[kernel.number].method) == Vendor::generated;
  }

  /// `after` runs as part of the step.
  template <std::invocable After>
  void launch(std::size_t index, cudaStream_t stream, After after, bool follows_generated = false) const {
    const algo::Step& step = plan->schedule.steps[index];
    as_step(plan->kernels[step.task], [&] {
      launch(plan->kernels[step.task], arguments[index], {stream, step.stream, follows_generated});
      after();
    });
  }

  /// A body's steps run in order, on the lane of their loop.
  struct Nested {
    const Launches* launches;
    const Kernel* kernel;
    Launcher launcher;

    void copy(void* to, const void* from, std::size_t bytes) const {
      check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, launcher.stream), "copy an operand");
    }

    void fetch(void* to, const void* from, std::size_t bytes) const {
      copy(to, from, bytes);
      check(cudaStreamSynchronize(launcher.stream), "read a condition");
    }

    void run(std::size_t which, const std::vector<Arguments>& steps) const {
      const Plan& body = *kernel->bodies[which];
      for (std::size_t i = 0; i < steps.size(); ++i) {
        const Kernel& inner = body.kernels[body.schedule.steps[i].task];
        as_step(inner, [&] { launches->launch(inner, steps[i], launcher); });
      }
    }
  };

  void launch(const Kernel& kernel, const Arguments& at, Launcher launcher) const {
    if (kernel.bodies.empty()) return candidates[kernel.number].launch(at, launcher);
    launcher.follows_generated = false;
    const ControlKernel nested(kernel);
    if (!is_capturing(launcher.stream) || nested.op().unroll) return nested.drive(at, Nested{this, &kernel, launcher});
    Conditional(nested, at, loop_control)
        .record(launcher.stream, [&](std::size_t body, const std::vector<Arguments>& steps, cudaStream_t inner) {
          Nested{this, &kernel, {inner, launcher.lane}}.run(body, steps);
        });
  }
};

/// Records a part into a capture, each step after exactly the predecessors that the schedule gives it. The part as a
/// whole follows what the stream held, and what comes next follows the part.
inline void record_part(const Launches& launches, const Part& part, const Recording& recording) {
  using Nodes = Recording::Nodes;
  static constexpr auto append = [](Nodes& all, const Nodes& more) {
    for (cudaGraphNode_t node : more) {
      if (std::ranges::find(all, node) == all.end()) all.push_back(node);
    }
  };
  struct Builder {
    using Node = std::size_t;
    const Launches* launches;
    const Part* part;
    const Recording* recording;
    Nodes entry;
    /// A library call may make several nodes. These are each step's last.
    std::map<std::size_t, Nodes> tails{};
    std::set<std::size_t> ends{};

    Node add(std::size_t step, std::span<const Node> predecessors) {
      if (!std::ranges::binary_search(part->steps, step)) return step;
      Nodes before;
      for (const Node earlier : predecessors) {
        if (tails.contains(earlier)) append(before, tails.at(earlier));
        ends.erase(earlier);
      }
      recording->follow(before.empty() ? entry : before);
      const auto is_generated = [&](Node earlier) {
        return tails.contains(earlier) && launches->is_generated(earlier);
      };
      const auto note_tail = [&] { tails[step] = recording->tail(); };
      launches->launch(step, recording->stream(), note_tail,
                       !before.empty() && std::ranges::all_of(predecessors, is_generated));
      ends.insert(step);
      return step;
    }
  };
  Builder builder{&launches, &part, &recording, recording.tail()};
  algo::instantiate(launches.plan->schedule, builder);
  Nodes last;
  for (const std::size_t step : builder.ends) append(last, builder.tails.at(step));
  recording.follow(last);
}

/// Runs a part on plain streams, with events that are made once.
class PlainPart {
 public:
  PlainPart(const Plan& plan, const Part& part)
      : steps_(part.steps), first_lane_(plan.schedule.steps[steps_[0]].stream) {
    for (const std::size_t index : steps_) {
      const algo::Step& step = plan.schedule.steps[index];
      if (step.stream != first_lane_) sides_.try_emplace(step.stream);
      for (const std::size_t wait : step.waits) {
        if (std::ranges::binary_search(steps_, wait) && !ended_.contains(wait))
          ended_[wait] = make_event(cudaEventDisableTiming);
      }
    }
  }

  /// The first step's lane is `main`. The others fork from it and join it, also after a failure.
  void run(const Launches& launches, cudaStream_t main) const {
    if (!sides_.empty()) record(forked_, main);
    for (const auto& [lane, side] : sides_) wait_on(side.stream.get(), forked_);
    try {
      for (const std::size_t index : steps_) launch(launches, index, main);
    } catch (...) {
      join(main);
      throw;
    }
    join(main);
  }

 private:
  struct Side {
    Stream stream = make_stream();
    Event joined = make_event(cudaEventDisableTiming);
  };

  void launch(const Launches& launches, std::size_t index, cudaStream_t main) const {
    const algo::Step& step = launches.plan->schedule.steps[index];
    const NvtxRange range(launches.plan->tasks.tasks[step.task].name.c_str());
    cudaStream_t stream = step.stream == first_lane_ ? main : sides_.at(step.stream).stream.get();
    for (const std::size_t wait : step.waits) {
      if (const auto event = ended_.find(wait); event != ended_.end()) wait_on(stream, event->second);
    }
    launches.launch(index, stream, [&] {
      if (const auto event = ended_.find(index); event != ended_.end()) record(event->second, stream);
    });
  }

  void join(cudaStream_t main) const {
    for (const auto& [lane, side] : sides_) {
      record(side.joined, side.stream.get());
      wait_on(main, side.joined);
    }
  }

  std::vector<std::size_t> steps_;
  int first_lane_;
  std::map<int, Side> sides_;
  std::map<std::size_t, Event> ended_;
  Event forked_ = make_event(cudaEventDisableTiming);
};

}  // namespace tsched::detail::cuda

#pragma once

#include <algorithm>
#include <vector>

#include "tsched/cuda/graph_exec.hpp"
#include "tsched/cuda/launches.hpp"
#include "tsched/cuda/queue.hpp"

namespace tsched::detail::cuda {

/// Runs the steps in order on the queue's stream, with an event on each side, and gives their microseconds. What can be
/// captured is, since the host launches kernels more slowly than short ones run.
[[nodiscard]] inline std::vector<double> time_steps(const Launches& launches, bool captures, CudaQueue& queue,
                                                    cudaStream_t recorder, const Module& probes) {
  // The first intervals hold no step, and show what an event takes.
  constexpr std::size_t idle = 4;
  cudaStream_t stream = queue.stream();
  const Plan& plan = *launches.plan;
  const std::size_t count = plan.schedule.steps.size();
  const auto is_capturable = [&](std::size_t i) {
    return plan.kernels[plan.schedule.steps[i].task].obstacle().empty();
  };
  std::vector<double> times;
  for (std::size_t begin = 0, end = 0; begin < count; begin = end) {
    while (end < count && is_capturable(end) == is_capturable(begin)) ++end;
    std::vector<Event> marks;
    for (std::size_t i = 0; i <= idle + end - begin; ++i) marks.push_back(make_event(cudaEventDefault));
    const auto launch = [&](cudaStream_t on, unsigned flags) {
      for (std::size_t i = 0; i < marks.size(); ++i) {
        if (i > idle) launches.launch(begin + i - idle - 1, on, [] {});
        check(cudaEventRecordWithFlags(marks[i].get(), on, flags), "record an event");
      }
    };
    GraphExec graph;
    try {
      if (captures && is_capturable(begin)) {
        Capture capture(recorder);
        launch(recorder, cudaEventRecordExternal);
        graph = make_executable(capture.end(), probes);
      }
    } catch (const NotCapturable&) {  // NOLINT(bugprone-empty-catch): they are launched singly, as in a run
    }
    if (graph) {
      check(cudaGraphUpload(graph.get(), stream), "upload a graph");
      check(cudaGraphLaunch(graph.get(), stream), "launch a graph");
    } else {
      launch(stream, cudaEventRecordDefault);
    }
    queue.wait();
    const auto interval = [&](std::size_t i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, marks[i].get(), marks[i + 1].get()), "time a step");
      return 1e3 * milliseconds;
    };
    double overhead = interval(0);
    for (std::size_t i = 1; i < idle; ++i) overhead = std::min(overhead, interval(i));
    for (std::size_t i = idle; i + 1 < marks.size(); ++i)
      times.push_back(std::max(interval(i) - overhead, interval(i) / 8));
  }
  return times;
}

}  // namespace tsched::detail::cuda

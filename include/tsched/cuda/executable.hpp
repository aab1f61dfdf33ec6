#pragma once

#include <memory>
#include <span>
#include <vector>

#include "tsched/algo/instantiate.hpp"
#include "tsched/cuda/candidate.hpp"
#include "tsched/cuda/graph_exec.hpp"
#include "tsched/cuda/queue.hpp"

namespace tsched::detail::cuda {

/// A plan as one flat CUDA graph. Each step is captured after exactly the predecessors that the schedule gives it.
class CudaExecutable final : public Executable {
 public:
  /// `candidates` has one for each kernel of the plan. `recorder` is the stream that their libraries launch on.
  CudaExecutable(std::shared_ptr<CudaQueue> queue, std::vector<Candidate> candidates, const Plan& plan,
                 const std::vector<Arguments>& arguments, Stream recorder, std::shared_ptr<const Module> probes)
      : queue_(std::move(queue)),
        probes_(std::move(probes)),
        recorder_(std::move(recorder)),
        candidates_(std::move(candidates)) {
    Capture capture(recorder_.get());
    Builder builder{this, &plan, &arguments, &capture};
    Capture::Nodes all;
    for (const Capture::Nodes& tail : algo::instantiate(plan.schedule, builder))
      all.insert(all.end(), tail.begin(), tail.end());
    // A capture ends only when every branch has joined it. No node follows, so this adds no edge.
    capture.follow(distinct(std::move(all)));
    graph_ = make_executable(capture.end(), *probes_);
    check(cudaGraphUpload(graph_.get(), queue_->stream()), "upload a graph");
  }
  ~CudaExecutable() override { cudaStreamSynchronize(queue_->stream()); }

  void run() override {
    const OnDevice current(queue_->device());
    check(cudaGraphLaunch(graph_.get(), queue_->stream()), "launch a graph");
  }

 private:
  [[nodiscard]] static Capture::Nodes distinct(Capture::Nodes nodes) {
    Capture::Nodes result;
    for (cudaGraphNode_t node : nodes) {
      if (std::ranges::find(result, node) == result.end()) result.push_back(node);
    }
    return result;
  }

  struct Builder {
    /// A library call may make several nodes. These are its last.
    using Node = Capture::Nodes;

    const CudaExecutable* self;
    const Plan* plan;
    const std::vector<Arguments>* arguments;
    const Capture* capture;

    [[nodiscard]] Node add(std::size_t index, std::span<const Node> predecessors) const {
      const algo::Step& step = plan->schedule.steps[index];
      Node before;
      for (const Node& tail : predecessors) before.insert(before.end(), tail.begin(), tail.end());
      try {
        capture->follow(distinct(std::move(before)));
        self->candidates_[step.task].launch((*arguments)[index], {self->recorder_.get(), step.stream});
        return capture->tail();
      } catch (const Error& error) {
        fail(plan->kernels[step.task].describe(), ": ", error.what());
      }
    }
  };

  // Destroyed from the last: the graph before the code that it points to.
  std::shared_ptr<CudaQueue> queue_;
  std::shared_ptr<const Module> probes_;
  Stream recorder_;
  std::vector<Candidate> candidates_;
  GraphExec graph_;
};

}  // namespace tsched::detail::cuda

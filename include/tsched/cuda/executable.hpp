#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/cuda/graph_exec.hpp"
#include "tsched/cuda/launches.hpp"
#include "tsched/cuda/queue.hpp"

namespace tsched::detail::cuda {

[[nodiscard]] inline unsigned highest_priority(const Plan& plan) {
  unsigned priority = 0;
  for (const Kernel& kernel : plan.kernels) {
    priority = std::max(priority, kernel.priority());
    for (const std::shared_ptr<Plan>& body : kernel.bodies) priority = std::max(priority, highest_priority(*body));
  }
  return priority;
}

/// One half of a plan as one flat CUDA graph, or as several with what cannot be captured between them.
class CudaExecutable final : public Executable {
 public:
  CudaExecutable(std::shared_ptr<CudaQueue> queue, Launches launches, const std::vector<Part>& parts,
                 cudaStream_t recorder, std::shared_ptr<const Module> probes)
      : queue_(std::move(queue)), probes_(std::move(probes)), launches_(std::move(launches)) {
    for (const Part& part : parts) {
      Piece& piece = pieces_.emplace_back();
      try {
        if (part.captured) piece.graph = captured(part, recorder);
      } catch (const NotCapturable& error) {
        obstacles.emplace_back(error.what());
      }
      if (!piece.graph) piece.plain.emplace(*launches_.plan, part);
    }
  }

  void run() override {
    const OnDevice current(queue_->device());
    const NvtxRange range("tsched step");
    for (const Piece& piece : pieces_) {
      if (piece.plain) {
        piece.plain->run(launches_, queue_->stream());
      } else {
        check(cudaGraphLaunch(piece.graph.get(), queue_->stream()), "launch a graph");
      }
    }
    queue_->pace();
  }

 private:
  struct Piece {
    GraphExec graph;
    std::optional<PlainPart> plain;
  };

  [[nodiscard]] GraphExec captured(const Part& part, cudaStream_t recorder) const {
    Capture capture(recorder);
    record_part(launches_, part, capture);
    GraphExec graph = make_executable(capture.end(), *probes_, highest_priority(*launches_.plan));
    check(cudaGraphUpload(graph.get(), queue_->stream()), "upload a graph");
    return graph;
  }

  // Destroyed from the last: the graphs before the code that they point to.
  std::shared_ptr<CudaQueue> queue_;
  std::shared_ptr<const Module> probes_;
  Launches launches_;
  std::vector<Piece> pieces_;
};

/// One half of a plan, launched step by step on streams that outlast it.
class PlainExecutable final : public Executable {
 public:
  using Parts = std::shared_ptr<const std::vector<PlainPart>>;

  PlainExecutable(std::shared_ptr<CudaQueue> queue, Launches launches, Parts parts)
      : queue_(std::move(queue)), launches_(std::move(launches)), parts_(std::move(parts)) {}

  void run() override {
    const OnDevice current(queue_->device());
    for (const PlainPart& part : *parts_) part.run(launches_, queue_->stream());
  }

 private:
  std::shared_ptr<CudaQueue> queue_;
  Launches launches_;
  Parts parts_;
};

/// Adds the steps to the graph that the caller is capturing.
class GuestRecording final : public Executable {
 public:
  GuestRecording(std::shared_ptr<CudaQueue> queue, Launches launches, std::vector<Part> parts)
      : queue_(std::move(queue)), launches_(std::move(launches)), parts_(std::move(parts)) {}

  void run() override {
    const OnDevice current(queue_->device());
    for (const Part& part : parts_) record_part(launches_, part, Recording(queue_->stream()));
  }

 private:
  std::shared_ptr<CudaQueue> queue_;
  Launches launches_;
  std::vector<Part> parts_;
};

}  // namespace tsched::detail::cuda

#pragma once

#include <optional>

#include "tsched/core/queue.hpp"
#include "tsched/cuda/runtime.hpp"

namespace tsched::detail::cuda {

/// Two events on the queue's stream. It is made while the queue's device is current.
class CudaStopwatch final : public Stopwatch {
 public:
  CudaStopwatch(Queue& queue, int device) : queue_(&queue), device_(device) {}

  void start() override {
    stopped_ = false;
    mark(start_);
  }

  void stop() override {
    mark(stop_);
    stopped_ = true;
  }

  [[nodiscard]] std::optional<double> microseconds() const override {
    if (!stopped_) return std::nullopt;
    const OnDevice current(device_);
    const RelaxedCapture relaxed;
    float milliseconds = 0;
    if (cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()) == cudaSuccess) return 1e3 * milliseconds;
    cudaGetLastError();  // The work has not ended, or has failed, which the next wait reports.
    return std::nullopt;
  }

 private:
  void mark(const Event& event) {
    const OnDevice current(device_);
    record(event, *queue_->cuda_stream());
  }

  Queue* queue_;
  int device_;
  Event start_ = make_event(cudaEventDefault);
  Event stop_ = make_event(cudaEventDefault);
  bool stopped_ = false;
};

}  // namespace tsched::detail::cuda

#pragma once

#include <chrono>
#include <optional>

#include "tsched/core/queue.hpp"

namespace tsched::detail::host {

class HostStopwatch final : public Stopwatch {
 public:
  void start() override {
    elapsed_.reset();
    start_ = Clock::now();
  }
  void stop() override { elapsed_ = std::chrono::duration<double, std::micro>(Clock::now() - start_).count(); }
  [[nodiscard]] std::optional<double> microseconds() const override { return elapsed_; }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_;
  std::optional<double> elapsed_;
};

}  // namespace tsched::detail::host

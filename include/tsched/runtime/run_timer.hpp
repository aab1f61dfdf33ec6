#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/core/queue.hpp"

namespace tsched::detail {

/// Times runs 1, 2, 4, 8 and so on. Those are the user's own runs, so measuring changes no state, and they soon grow
/// so rare that it costs nothing. No run waits or allocates for it.
class RunTimer {
 public:
  explicit RunTimer(Queue& queue) {
    for (std::unique_ptr<Stopwatch>& watch : watches_) watch = queue.make_stopwatch();
  }

  void run(Executable& executable) {
    if (!std::has_single_bit(++runs_)) return executable.run();
    Stopwatch& watch = *watches_[std::countr_zero(runs_) % watches_.size()];
    watch.start();
    executable.run();
    watch.stop();
  }

  /// The median of the timed runs that have ended. Of two middle ones it is the shorter, since a first run is slow.
  [[nodiscard]] std::optional<double> microseconds() const {
    std::vector<double> times;
    for (const std::unique_ptr<Stopwatch>& watch : watches_) {
      if (const std::optional<double> time = watch->microseconds()) times.push_back(*time);
    }
    if (times.empty()) return std::nullopt;
    std::ranges::sort(times);
    return times[(times.size() - 1) / 2];
  }

 private:
  std::array<std::unique_ptr<Stopwatch>, 5> watches_;
  std::uint64_t runs_ = 0;
};

}  // namespace tsched::detail

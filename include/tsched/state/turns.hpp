#pragma once

#include <atomic>
#include <mutex>

#include "tsched/core/queue.hpp"

namespace tsched::detail {

/// The lock on a state and all its programs. A thread that holds it "has the turn".
class Turns {
 public:
  /// A thread has had to wait for its turn.
  mutable std::atomic<bool> is_contended{false};

  [[nodiscard]] std::unique_lock<std::recursive_mutex> take_turn() const {
    std::unique_lock turn(mutex_, std::try_to_lock);
    if (turn) return turn;
    if (is_in_host_op) fail("an op cannot use a program or a state that is running");
    is_contended = true;
    turn.lock();
    return turn;
  }

 private:
  mutable std::recursive_mutex mutex_;
};

}  // namespace tsched::detail

#pragma once

#include <set>
#include <thread>
#include <utility>

namespace tsched::detail {

/// Tracks which threads have called a program, to catch one that reads outputs which another's call has overwritten.
class Callers {
 public:
  void note_call() {
    const std::thread::id caller = std::this_thread::get_id();
    if (std::exchange(last_, caller) != caller) all_.insert(caller);
  }

  [[nodiscard]] bool is_overtaken() const {
    return last_ != std::this_thread::get_id() && all_.contains(std::this_thread::get_id());
  }

 private:
  std::thread::id last_;
  std::set<std::thread::id> all_;
};

}  // namespace tsched::detail

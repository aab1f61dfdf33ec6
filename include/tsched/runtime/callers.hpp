#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace tsched::detail {

/// Tracks which threads have called a program, to catch one that reads outputs which another's call has overwritten.
class Callers {
 public:
  void note_call() {
    if (is_this_thread(last_)) return;
    std::erase_if(earlier_, [](const Thread& each) { return each.expired() || is_this_thread(each); });
    earlier_.push_back(std::exchange(last_, this_thread()));
  }

  [[nodiscard]] bool is_overtaken() const { return std::ranges::any_of(earlier_, is_this_thread); }
  /// Whether the last caller's thread is still alive. One that has ended may have left its outputs for others to read.
  [[nodiscard]] bool last_is_running() const { return !last_.expired(); }

 private:
  /// It expires when its thread ends.
  using Thread = std::weak_ptr<const char>;

  [[nodiscard]] static const std::shared_ptr<const char>& this_thread() {
    thread_local const auto token = std::make_shared<const char>();
    return token;
  }

  [[nodiscard]] static bool is_this_thread(const Thread& thread) {
    return !thread.owner_before(this_thread()) && !this_thread().owner_before(thread);
  }

  Thread last_;
  std::vector<Thread> earlier_;
};

}  // namespace tsched::detail

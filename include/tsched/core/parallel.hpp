#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace tsched::detail {

/// Calls the action for each index below `count`, on as many cores as that is worth. If calls throw, the error of the
/// lowest index is thrown on, as in a plain loop.
template <std::invocable<std::size_t> Action>
void in_parallel(std::size_t count, const Action& action) {
  constexpr std::size_t least_for_a_thread = 16;
  std::vector<std::exception_ptr> errors(count);
  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    for (std::size_t i = next++; i < count; i = next++) {
      try {
        action(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  };
  const std::size_t threads = std::min<std::size_t>(count / least_for_a_thread, std::thread::hardware_concurrency());
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < threads) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work
  }
  work();
  helpers.clear();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace tsched::detail

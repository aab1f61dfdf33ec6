#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tsched/core/error.hpp"
#include "tsched/core/queue.hpp"

namespace tsched::detail {

/// A piece of a program's memory.
struct Holding {
  Memory memory{};
  std::int64_t capacity = 0;
  /// How many bytes at its start are still needed. It becomes 0 if they cannot be kept.
  std::int64_t live = 0;
};

struct Resizing {
  Holding* holding = nullptr;
  std::int64_t capacity = 0;
  bool on_host = false;
  std::string purpose{};
};

/// Gives all of them their new capacities or, if memory runs out, their old ones. Their contents wait on the host
/// meanwhile, so the device never holds both.
inline void resize_together(Queue& queue, const std::vector<Resizing>& wanted) {
  std::vector<Resizing> before = wanted;
  std::vector<std::vector<std::byte>> contents;
  for (Resizing& each : before) {
    each.capacity = each.holding->capacity;
    std::vector<std::byte>& copy = contents.emplace_back(each.holding->live);
    if (!copy.empty()) queue.download(copy, each.holding->memory.get());
  }
  const auto take = [&](const std::vector<Resizing>& list) {
    queue.wait();
    for (const Resizing& each : list) *each.holding = {};
    for (std::size_t i = 0; i < list.size(); ++i) {
      const auto& [holding, capacity, on_host, purpose] = list[i];
      if (capacity == 0) continue;
      try {
        *holding = {on_host ? queue.allocate_on_host(capacity) : queue.allocate(capacity), capacity};
      } catch (const Error& error) {
        fail("for ", purpose, ", ", error.what());
      }
      if (contents[i].empty() || std::ssize(contents[i]) > capacity) continue;
      queue.upload(holding->memory.get(), contents[i]);
      holding->live = std::ssize(contents[i]);
    }
    queue.wait();  // The call's own uploads may go to the same bytes on another stream.
  };
  try {
    take(wanted);
  } catch (const Error&) {
    take(before);
    throw;
  }
}

}  // namespace tsched::detail

#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tsched/graph/boundary.hpp"

namespace tsched::detail {

/// The flags of a state's checks. They lie in pinned host memory, so a call can read them without a wait.
class FaultFlags {
 public:
  void add(const Fault& fault, std::byte* address) {
    flags_.push_back({fault, reinterpret_cast<std::int32_t*>(address)});
  }

  [[nodiscard]] bool empty() const { return flags_.empty(); }

  /// It may be called while the device runs.
  [[nodiscard]] bool any_raised() const {
    return std::ranges::any_of(flags_, [](const Flag& flag) { return std::atomic_ref(*flag.value).load() != 0; });
  }

  /// Lowers the raised flags, and throws their messages. The device must be idle.
  void throw_raised() const {
    std::vector<Fault> raised;
    for (const Flag& flag : flags_) {
      if (std::exchange(*flag.value, 0) != 0) raised.push_back(flag.fault);
    }
    if (!raised.empty()) throw FaultError(join(raised, "; "));
  }

 private:
  struct Flag {
    Fault fault;
    std::int32_t* value = nullptr;
  };

  std::vector<Flag> flags_;
};

}  // namespace tsched::detail

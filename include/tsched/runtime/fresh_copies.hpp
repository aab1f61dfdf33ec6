#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>

#include "tsched/runtime/planned.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

/// Knows whether a plan's 16-bit copies of its weights are those of the parameters. Its own runs keep them so.
struct FreshCopies {
  /// Makes them again.
  std::shared_ptr<Executable> refresh{};
  /// The state's clock at the end of the last run, unless the copies have been lost since.
  std::optional<std::uint64_t> as_of{};

  [[nodiscard]] bool holds(const Refresh& plan, const StateStore& store) const {
    // The state does not see replays of the caller's graphs, or writes to adopted memory.
    if (!as_of || store.is_replayed) return false;
    if (*as_of == store.clock && store.adopted.empty()) return true;
    return std::ranges::none_of(plan.plan.externals, [&](const External& read) {
      return read.kind == External::Kind::state &&
             (store.at(read.key).changed > *as_of || store.adopted.contains(read.key));
    });
  }
};

}  // namespace tsched::detail

#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "tsched/core/small_vector.hpp"
#include "tsched/graph/boundary.hpp"
#include "tsched/graph/op.hpp"

namespace tsched {

namespace detail {

[[nodiscard]] constexpr bool saves(Policy p) { return p == Policy::must_save || p == Policy::prefer_save; }
[[nodiscard]] constexpr bool recomputes(Policy p) { return p >= Policy::must_recompute; }
[[nodiscard]] constexpr bool insists(Policy p) { return p == Policy::must_save || p == Policy::must_recompute; }

enum class Phase : std::uint8_t { forward, backward, update };

/// Interns an op's name. It may be a member of the op, and origins outlive ops.
[[nodiscard]] inline std::string_view lasting(std::string_view name) {
  static std::mutex mutex;
  static std::set<std::string, std::less<>> names;
  const std::scoped_lock lock(mutex);
  const auto known = names.find(name);
  return known != names.end() ? *known : *names.emplace(name).first;
}

/// Where a node came from. Nodes that passes derive from it inherit this.
struct Origin {
  Site site{};
  /// The op that the user wrote.
  std::string_view op{};
  Phase phase = Phase::forward;
  Policy policy = Policy::automatic;
  /// It is rematerialized: backward's own copy of a forward node whose result is not saved.
  bool unsaved = false;
  /// The innermost checkpoint region, or 0.
  int region = 0;
  /// While a graph is measured for a user's pass: the index of its node that is charged with this one's time, or -1.
  int account = -1;
  /// The time charged to this node, or a negative number if it was not measured.
  float microseconds = -1;
  /// The user wrote the op's gradient, which may name axes though its formula does not.
  bool has_users_gradient = false;

  friend std::string to_string(const Origin& origin) { return cat(origin.op, " at ", origin.site); }
};

/// Every pass copies every node, and few nodes have more inputs or results than this.
using ValueIds = SmallVector<ValueId, 3>;

struct Node {
  Op op;
  ValueIds inputs;
  ValueIds results;
  Origin origin;

  [[nodiscard]] bool is_source() const {
    return op.as<ReadInput>() != nullptr || op.as<ReadState>() != nullptr || op.as<op::Restore>() != nullptr;
  }

  /// It writes an output, an input, state or a saved value.
  [[nodiscard]] bool is_effect() const { return results.empty() && !op.has_launch() && !op.has_side_effect(); }
};

/// The policy of one value that two nodes stand for.
[[nodiscard]] inline Policy reconcile(const Origin& a, const Origin& b) {
  if (insists(a.policy) && insists(b.policy) && a.policy != b.policy) {
    fail(a, " is tagged ", a.policy, ", but ", b, " is the same value and is tagged ", b.policy);
  }
  return insists(a.policy) || b.policy == Policy::automatic ? a.policy : b.policy;
}

}  // namespace detail
}  // namespace tsched

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/report/report.hpp"

namespace tsched::detail {

/// The plan that makes another's copies of its weights from the parameters. It needs no arena.
struct Refresh {
  Plan plan{};
  std::shared_ptr<Backend> backend{};
};

/// What the compiler makes of a graph at one size of each named extent.
struct Planned {
  Plan plan{};
  Report report{};
  /// The half that each of the report's first fallbacks is in. The others are found by calls.
  std::vector<Half> fallback_halves{};
  /// The graph that it was made from, for its state.
  std::shared_ptr<const Graph> graph{};
  /// It has chosen the kernels, and makes the executables.
  std::shared_ptr<Backend> backend{};
  std::optional<Refresh> refresh{};
};

/// A run in which every optimizer only accumulates may have a plan without the update.
enum class RunKind : std::uint8_t { updating, accumulating };

/// How a program asks the compiler for plans.
class Planner {
 public:
  virtual ~Planner() = default;

  /// `held` is what the program holds on the device already, and would give up for this plan.
  [[nodiscard]] virtual Planned plan(const std::vector<Size>& sizes, RunKind kind, std::int64_t held) = 0;
  virtual void measure_links() = 0;
  [[nodiscard]] virtual const std::vector<Accumulation>& accumulations() const = 0;
  /// Whether accumulating runs have a plan of their own.
  [[nodiscard]] virtual bool plans_between_updates() const = 0;
};

/// The bytes outside the arena that a tensor of the plan takes.
[[nodiscard]] inline std::int64_t port_bytes(const External& external) {
  return round_up(external.type.bytes(), buffer_alignment) * (external.is_staged ? 2 : 1);
}

}  // namespace tsched::detail

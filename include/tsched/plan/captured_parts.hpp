#pragma once

#include <cstddef>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/plan/plan.hpp"

namespace tsched::detail {

/// What one call runs. Only a split step has a backward half.
enum class Half : std::uint8_t { forward, backward };

/// The steps of one half, which are neighbours in launch order.
struct StepRange {
  std::size_t begin = 0;
  std::size_t end = 0;
};

[[nodiscard]] TSCHED_API StepRange steps_in(const Plan& plan, Half half);

/// Steps that run as one CUDA graph, or else on plain streams. Each part starts when the one before has ended.
struct Part {
  bool captured = true;
  std::vector<std::size_t> steps{};
};

/// The fewest parts: a step joins the earliest part of its kind that its predecessors allow.
[[nodiscard]] TSCHED_API std::vector<Part> parts_of(const Plan& plan, Half half, bool captures);

}  // namespace tsched::detail

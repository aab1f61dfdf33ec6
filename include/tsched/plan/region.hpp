#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/core/tensor_type.hpp"
#include "tsched/formula/scalar.hpp"

namespace tsched::detail {

/// The part of a region that reads one value, its *source*, through a window. The source is computed once for each of
/// its pixels, by code of its own, and a *tap* is a variable that holds it at some distance from the row's place.
struct Stencil {
  /// One of an image's two axes.
  struct Axis {
    /// The extent of the region's rows, and that of the source.
    std::int64_t grid = 1;
    std::int64_t source = 1;
    /// A tap reads the source at `step` times the row's coordinate, plus its distance. Outside the source it is 0.
    std::int64_t step = 1;
    /// For each tap.
    std::vector<std::int64_t> distances{};
  };

  /// The instruction that gives the source.
  int source = 0;
  Axis down{};
  Axis across{};
};

/// A fused kernel, as every backend receives it: scalar code over three loop variables.
///
///     for each (outer, inner):        one "lane"
///       for each stage:
///         compute and store what is per lane, from the totals so far
///         for each row:               one "sweep"
///           compute and store what is per element, and add to this sweep's totals
///
/// Neighbours in memory differ in `inner`, or in `row` if there is only one inner.
///
/// A region with a stencil has one sweep, whose totals are sums of f32. Its lanes are channels, and in place of `row`
/// its code has the image, line and column of a pixel.
struct Region {
  // clang-format off
  enum Variable : std::uint8_t {
    outer_variable, row_variable, inner_variable,
    image_variable, line_variable, column_variable, source_line_variable, source_column_variable, first_tap_variable,
  };
  // clang-format on

  struct Slot {
    /// Which of the kernel's arguments it is.
    std::size_t argument = 0;
    DType dtype = DType::f32;
    bool written = false;
  };

  struct Store {
    int slot = 0;
    int offset = 0;
    int value = 0;
    int stage = 0;
    bool per_element = false;
    /// The condition without which nothing is stored, or -1.
    int guard = -1;
  };

  std::int64_t outer = 1;
  std::int64_t rows = 1;
  std::int64_t inner = 1;
  /// How many elements of the domain the code computes for each row of a lane.
  std::int64_t points = 1;
  DType index_type = DType::i32;
  /// A reduction's `immediate` is the sweep that adds it up.
  std::vector<Instruction> code{};
  std::vector<Slot> slots{};
  std::vector<Store> stores{};
  /// Its sweep is skipped for ordinary data, and for operands of zeros.
  bool is_rare = false;
  std::optional<Stencil> stencil{};

  [[nodiscard]] std::int64_t lanes() const { return outer * inner; }
  [[nodiscard]] std::int64_t elements() const { return lanes() * rows * points; }

  /// The instructions that the roots depend on, in order. The search stops at reductions, and at those marked `given`.
  [[nodiscard]] std::vector<int> cone(const std::vector<int>& roots, const std::vector<bool>& given = {}) const {
    std::vector<bool> needed(code.size());
    for (const int root : roots) needed[root] = true;
    std::vector<int> ids;
    for (int id = static_cast<int>(code.size()); id-- > 0;) {
      if (!needed[id]) continue;
      ids.push_back(id);
      if (is_reduction(code[id].opcode) || (!given.empty() && given[id])) continue;
      for (const int arg : code[id].args) {
        if (arg >= 0) needed[arg] = true;
      }
    }
    std::ranges::reverse(ids);
    return ids;
  }
};

/// One stage of a region, and the sweep after it.
struct Stage {
  std::vector<Region::Store> lane_stores{};
  std::vector<Region::Store> element_stores{};
  std::vector<int> reductions{};
  /// What is computed for each element, and the per-lane values that it reads.
  std::vector<int> element_code{};
  std::vector<int> invariants{};
  /// What is computed for each element of a stencil's source. It reads `invariants` too.
  std::vector<int> source_code{};

  [[nodiscard]] bool sweeps() const { return !element_stores.empty() || !reductions.empty(); }

  [[nodiscard]] static std::vector<int> operands(const std::vector<Region::Store>& stores) {
    std::vector<int> ids;
    for (const Region::Store& store : stores) ids.insert(ids.end(), {store.offset, store.value, store.guard});
    std::erase(ids, -1);
    return ids;
  }
};

/// Sorts a region's code into its stages, in the order in which they run.
[[nodiscard]] TSCHED_API std::vector<Stage> stages_of(const Region& region);

/// Copies one buffer to another.
[[nodiscard]] TSCHED_API Region copy_region(std::size_t from, std::size_t to, const TensorType& type, DType index_type);

/// Whether `write` may lie in the bytes of `read`: each element is read only by the thread that overwrites it, first.
[[nodiscard]] TSCHED_API bool may_overwrite(const Region& region, int read, int write);

}  // namespace tsched::detail

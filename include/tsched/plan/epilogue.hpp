#pragma once

// A kernel may hold a product and a region that reads it. Run one after the other, they define its results. These
// functions cut the region so that its first sweep can take each element of the product as it leaves the tensor cores.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/plan/plan.hpp"

namespace tsched::detail {

struct Epilogue {
  /// A load of the element in the same row whose column differs in one bit.
  struct Partner {
    int load = 0;
    /// That bit's value.
    std::int64_t distance = 1;
  };

  /// One sweep, whose rows and lanes are the product's rows and columns. It stores the product too, if that is needed.
  Region head{};
  /// The load in `head` that stands for the product's element.
  int product = 0;
  std::optional<Partner> partner{};
  /// The reductions in `head`, in the order of those in the first stage of `tail`.
  std::vector<int> totals{};
  /// Whether they add up each row, and not each column.
  bool by_row = false;
  /// Its sums in f64 stand for sums in f32, so a few of their terms may be added up in f32 first.
  bool sums_moments = false;
  /// All that follows from the totals. Its first sweep is never run.
  std::optional<Region> tail{};
};

/// Nothing if the region reads the product out of order, or adds it up in some other way. Without a region, the
/// epilogue only stores the product.
[[nodiscard]] TSCHED_API std::optional<Epilogue> epilogue_of(const Kernel& kernel);

/// Where a region needs the argument only for what its first sweep stores: those stores, and then the rest, which loads
/// them. So a layer norm leaves its residual to the product before it.
[[nodiscard]] TSCHED_API std::optional<std::pair<Region, Region>> split_after_stores(const Region& region,
                                                                                     std::size_t argument);

}  // namespace tsched::detail

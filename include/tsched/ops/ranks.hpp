#pragma once

// Marks that mean nothing on one rank, and that sharding turns into collectives.

#include "tsched/ops/elementwise.hpp"

namespace tsched {
namespace detail {

struct MeanOverRanks {
  static constexpr std::string_view name = "mean_over_ranks";
  static Values decompose(const Call& call) { return call.inputs; }
};

/// A gradient summed over several runs. What depends on it changes nothing but in the last of them.
struct Accumulated {
  static constexpr std::string_view name = "accumulated gradient";
  Accumulation over;
  static Values decompose(const Call& call) { return call.inputs; }
};

}  // namespace detail

/// The mean of every rank's x, such as the whole batch's loss. It is for reporting: minimize each rank's own loss.
template <TensorLike X>
detail::Like<X> mean_over_ranks(const X& x, Site site = Site::current()) {
  static_assert(detail::RealOrErased<X>, "mean_over_ranks: the elements must be real; cast the tensor");
  return detail::Like<X>(detail::map(detail::MeanOverRanks{}, detail::require_real("mean_over_ranks", x, site), site));
}

}  // namespace tsched

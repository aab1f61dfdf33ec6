#pragma once

// The one place that includes range-v3, and only the views in use: the whole library takes seconds to parse.
// Each view of a new type also adds tenths of a second to a build, so use them where they remove an index.

#ifdef __NVCC__
// nvcc 13 rewrites one of range-v3's declarations with a standard library parameter name that is not in scope.
namespace ranges {
struct _Tp;  // NOLINT(bugprone-reserved-identifier)
}
#endif

#include <cstddef>
#include <range/v3/view/enumerate.hpp>
#include <range/v3/view/iota.hpp>
#include <range/v3/view/reverse.hpp>
#include <range/v3/view/zip.hpp>

namespace tsched::detail {

namespace views = ::ranges::views;

/// 0, 1, ... for each item.
template <class Items>
  requires requires(const Items& items) { items.size(); }
[[nodiscard]] auto indices_of(const Items& items) {
  return views::iota(std::size_t{0}, static_cast<std::size_t>(items.size()));
}

/// The same indices, last first.
template <class Items>
  requires requires(const Items& items) { items.size(); }
[[nodiscard]] auto indices_down(const Items& items) {
  return views::reverse(indices_of(items));
}

}  // namespace tsched::detail

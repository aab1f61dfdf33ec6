#pragma once

#include <cstdint>
#include <optional>

#include "tsched/graph/api.hpp"

namespace tsched {

struct EmbeddingOptions {
  /// This row gets no gradient. A negative one counts from the end.
  std::optional<std::int64_t> padding_index{};
};

namespace detail {

[[nodiscard]] TSCHED_API Value embedding_as(DType dtype, Value table, Value indices, const EmbeddingOptions& options,
                                            Site site);

/// The row that a padding index stands for.
[[nodiscard]] TSCHED_API std::int64_t padding_row(std::int64_t padding_index, Extent rows, Value indices, Site site);

template <class Shape, class Last>
struct Appending;
template <StaticExtent... E, StaticExtent Last>
struct Appending<Extents<E...>, Last> {
  using type = Extents<E..., Last>;
};
template <StaticShape S, StaticExtent Last>
using WithLastAxis = typename Appending<S, Last>::type;

}  // namespace detail

/// Rows of a [rows, width] table, for integer indices of any shape. An index out of range is an error at the next read.
TSCHED_API Value embedding(Value table, Value indices, const EmbeddingOptions& options = {},
                           Site site = Site::current());

template <Element T, StaticShape S, Element I, StaticShape Places>
auto embedding(const Tensor<T, S>& table, const Tensor<I, Places>& indices, const EmbeddingOptions& options = {},
               Site site = Site::current()) {
  static_assert(Real<T> && S::rank == 2, "embedding: the table must be a real matrix, [rows, width]");
  static_assert(Integer<I>, "embedding: the indices must be integers");
  return Tensor<T, detail::WithLastAxis<Places, detail::At<S, 1>>>(
      embedding(Value(table), Value(indices), options, site));
}

}  // namespace tsched

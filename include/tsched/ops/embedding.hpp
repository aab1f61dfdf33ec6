#pragma once

#include <string>
#include <string_view>

#include "tsched/ops/check.hpp"

namespace tsched {
namespace detail {

/// (indices, a vector as long as the axis). The vector is never read: it carries an extent that may have a name.
struct OutOfRange {
  static constexpr std::string_view name = "range check";
  static Scalar element(const Cursor& at) {
    const Scalar index = at.load(0, at.coordinates());
    return index < 0 || index >= static_cast<double>(at.input(1).elements());
  }
};

[[nodiscard]] inline Value out_of_range(Value indices, Extent extent, Site site) {
  const Value axis = emit(indices.graph(), Iota{}, {DType::i32, {extent}}, site);
  return emit(OutOfRange{}, {indices, axis}, {DType::boolean, indices.shape()}, site);
}

/// ([n, width] rows, [n] indices) to f32 [n, width] sums, and for each row of a table the first place with its index,
/// or -1. That place holds the sum of all rows with the index, taken in order, and the other places hold zeros.
struct SumByIndex {
  static constexpr std::string_view name = "sum by index";
};

/// SumByIndex's results as a whole table. It is a formula, so an optimizer reads the sums where they are.
struct SpreadSums {
  static constexpr std::string_view name = "embedding gradient";
  static Scalar element(const Cursor& at) {
    const Scalar first = at.load(1, {at.coordinates()[0]});
    return at.load_or(0, {at.index(first, at.input(0).sizes()[0]), at.coordinates()[1]}, 0, first >= 0);
  }
};

/// (table, indices). The result may have another element type than the table.
struct Embedding {
  static constexpr std::string_view name = "embedding";

  static Scalar element(const Cursor& at) {
    const Coordinates& place = at.coordinates();
    const Scalar row = at.load(1, Coordinates(place.begin(), place.end() - 1));
    return at.load(0, {at.index(row, at.input(0).sizes()[0]), place.back()});
  }

  static Values gradient(const Backward& b) {
    const TensorType table = b.input(0).type();
    const Dims rows{b.input(1).type().count(), table.shape[1]};
    const Values sums = data_of(b.grad().graph())
                            .add(SumByIndex{}, {reshape(b.grad(), rows), reshape(b.input(1), {rows[0]})},
                                 {{DType::f32, rows}, {DType::i32, {table.shape[0]}}}, {});
    return {emit(SpreadSums{}, sums, table), {}};
  }
};

[[nodiscard]] inline Value embedding_as(DType dtype, Value table, Value indices, Site site) {
  if (require_real("embedding", table, site).rank() != 2 || !is_integer(indices.dtype())) {
    reject("embedding", table, site, "cannot pick rows of ", table.type(), " by ", indices.type());
  }
  const Extent rows = table.shape()[0];
  fail_if(out_of_range(indices, rows, site), cat("embedding: an index is outside the table's ", rows, " rows"), site);
  Dims shape = indices.shape();
  shape.push_back(table.shape()[1]);
  return emit(Embedding{}, {table, indices}, {dtype, shape}, site);
}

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
inline Value embedding(Value table, Value indices, Site site = Site::current()) {
  return detail::embedding_as(table.dtype(), table, indices, site);
}

template <Element T, StaticShape S, Element I, StaticShape Places>
auto embedding(const Tensor<T, S>& table, const Tensor<I, Places>& indices, Site site = Site::current()) {
  static_assert(Real<T> && S::rank == 2, "embedding: the table must be a real matrix, [rows, width]");
  static_assert(Integer<I>, "embedding: the indices must be integers");
  return Tensor<T, detail::WithLastAxis<Places, detail::At<S, 1>>>(embedding(Value(table), Value(indices), site));
}

}  // namespace tsched

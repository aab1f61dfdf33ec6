#pragma once

#include <string_view>

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/embedding.hpp"
#include "tsched/ops/broadcast.hpp"

namespace tsched::detail {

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

}  // namespace tsched::detail

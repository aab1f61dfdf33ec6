#pragma once

// Reading a table at indices that are data, and the two ways to write there.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tsched/ops/indexing/scan.hpp"

namespace tsched::detail {

/// Which part of a table each element of some index tensors picks. They all have one shape. What they pick has that
/// shape, and then the table's axes that `sources` leaves out.
struct Addressing {
  static constexpr int indexed = -1;
  /// For each of the table's first axes: the axis of the indices whose coordinate it takes, or the next index tensor.
  Axes sources{};
  /// No part is picked twice, so a gradient has nothing to add up.
  bool distinct = false;

  bool operator==(const Addressing&) const = default;

  /// The table's first `axis` axes follow those of the indices, and the `count` after them are indexed.
  [[nodiscard]] static Addressing from_axis(int axis, std::size_t count, bool is_distinct = false) {
    Addressing picks{Axes(axis + count, indexed), is_distinct};
    for (int i = 0; i < axis; ++i) picks.sources[i] = i;
    return picks;
  }

  /// One axis is indexed, and all others follow the indices'.
  [[nodiscard]] static Addressing along(int axis, int rank, bool is_distinct = false) {
    Addressing picks = from_axis(rank, 0, is_distinct);
    picks.sources[axis] = indexed;
    return picks;
  }

  /// Only after binding is it known whether a named extent fits.
  void check_fits(const TensorType& table, const TensorType& indices) const {
    for (std::size_t axis = 0; axis < sources.size(); ++axis) {
      if (sources[axis] != indexed && indices.sizes()[sources[axis]] > table.sizes()[axis])
        fail("the indices ", indices, " are longer than ", table, " along axis ", axis);
    }
  }
};

[[nodiscard]] inline Values followed_by(Values first, const Values& rest, std::size_t skipped = 0) {
  first.insert(first.end(), rest.begin() + static_cast<std::ptrdiff_t>(skipped), rest.end());
  return first;
}

/// (table, indices...). The result may have another element type than the table.
struct Lookup {
  static constexpr std::string_view name = "gather";
  Addressing picks;

  bool operator==(const Lookup&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    picks.check_fits(at.input(0), at.input(1));
    const Sizes table = at.input(0).sizes();
    const auto rest = at.coordinates().begin() + at.input(1).rank();
    const Coordinates place(at.coordinates().begin(), rest);
    Coordinates from;
    for (std::size_t input = 1; const int source : picks.sources) {
      from.push_back(source == Addressing::indexed ? at.index(at.load(input++, place), table[from.size()])
                                                   : place[source]);
    }
    from.insert(from.end(), rest, at.coordinates().end());
    return at.load(0, from);
  }
  [[nodiscard]] Values gradient(const Backward& b) const;
};

/// Index tensors to the row that they pick of the table as a matrix, or -1 if one is out of range.
struct RowNumber {
  static constexpr std::string_view name = "row number";
  Addressing picks;
  Sizes table;

  bool operator==(const RowNumber&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    Scalar row = at.constant(0, DType::i64);
    Scalar fits = at.constant(1, DType::boolean);
    for (std::size_t axis = 0, input = 0; axis < picks.sources.size(); ++axis) {
      const int source = picks.sources[axis];
      const Scalar digit =
          source == Addressing::indexed ? at.load(input++, at.coordinates()) : at.coordinates()[source].scalar();
      row = row * table[axis] + digit;
      if (source == Addressing::indexed) fits = fits && digit >= 0 && digit < table[axis];
    }
    return where(fits, row, -1);
  }
};

/// ([n, width] rows, a place among them or -1 for each row of a table) to that table, with zeros for -1. It is a
/// formula, so an optimizer reads an embedding's gradient where its few sums lie.
struct SpreadRows {
  static constexpr std::string_view name = "spread rows";
  static Scalar element(const Cursor& at) {
    const Scalar place = at.load(1, {at.coordinates()[0]});
    return at.load_or(0, {at.index(place, at.input(0).sizes()[0]), at.coordinates()[1]}, 0, place >= 0);
  }
};

/// A scatter, with the table and the values as matrices.
class RowScatter {
 public:
  RowScatter(const Addressing& picks, const TensorType& table, Value values, const Values& indices)
      : table_(table), count_(indices[0].type().elements()), width_(values.type().elements() / count_) {
    picks.check_fits(table, indices[0].type());
    require_few_places(count_, "indices");
    height_ = table.elements() / width_;
    const TensorType numbers{height_ > INT32_MAX ? DType::i64 : DType::i32, indices[0].shape()};
    rows_ = reshape(values, {count_, width_});
    targets_ = picks.sources.size() == 1 ? indices[0] : emit(RowNumber{picks, table.sizes()}, indices, numbers);
    targets_ = reshape(targets_, {count_});
  }

  /// The table that holds the last row sent to each of its own, or else what `before` has, or else zeros.
  [[nodiscard]] Value last_rows(Value before = {}) const {
    const Value places = last_place(targets_);
    const Value rows = spread(rows_, places);
    if (!before) return reshape(rows, table_.shape);
    return reshape(where(reshape(places, {height_, 1}) < 0, reshape(before, rows.shape()), rows), table_.shape);
  }

  /// The values, with zeros for those that a later one replaces.
  [[nodiscard]] Value surviving_rows() const {
    const Value last =
        emit(Lookup{Addressing::from_axis(0, 1)}, {last_place(targets_), targets_}, {DType::i32, {count_}});
    return where(reshape(equal(last, emit(last.graph(), Iota{}, last.type())), {count_, 1}), rows_, 0);
  }

  /// The table that holds the sum of the rows sent to each of its own.
  [[nodiscard]] Value summed_rows() const {
    // Each sum of SumByIndex searches the indices for its terms, which is cheap only beside wide rows.
    const bool searches =
        sum_type(rows_.dtype()) == DType::f32 && count_ <= 64 * std::clamp<std::int64_t>(width_, 64, 1024);
    const Values sums = searches ? emit_all(rows_.graph(), SumByIndex{}, {rows_, targets_},
                                            {{DType::f32, rows_.shape()}, places_type()})
                                 : sums_by_sorting();
    return reshape(spread(sums[0], sums[1]), table_.shape);
  }

 private:
  [[nodiscard]] TensorType places_type() const { return {DType::i32, {height_}}; }
  [[nodiscard]] Value last_place(Value targets) const { return emit(LastPlace{}, {targets}, places_type()); }
  [[nodiscard]] Value spread(Value rows, Value places) const {
    return emit(SpreadRows{}, {rows, places}, {table_.dtype, {height_, width_}});
  }

  /// Sorting makes the terms of each sum neighbours, so it is the last of their running sums.
  [[nodiscard]] Values sums_by_sorting() const {
    const Lookup reorder{Addressing::from_axis(0, 1)};
    const Value order = reshape(emit(ArgSort{}, {reshape(targets_, {1, count_})}, {DType::i32, {1, count_}}), {count_});
    const Value keys = emit(reorder, {targets_, order}, {DType::i64, {count_}});
    const Value terms = emit(reorder, {rows_, order}, {sum_type(rows_.dtype()), rows_.shape()});
    const Value sums = running_sums(reshape(terms, {1, count_, width_}), reshape(keys, {1, count_, 1}));
    return {reshape(sums, rows_.shape()), last_place(keys)};
  }

  TensorType table_;
  std::int64_t count_;
  std::int64_t width_;
  std::int64_t height_ = 0;
  Value rows_;
  Value targets_;
};

/// (values, indices...) to a table of zeros with the values added where the indices pick: the adjoint of `Lookup`.
struct ScatterAdd {
  static constexpr std::string_view name = "scatter_add";
  Addressing picks;

  bool operator==(const ScatterAdd&) const = default;
  [[nodiscard]] Values decompose(const Call& call) const {
    const RowScatter scatter(picks, call.results[0], call.inputs[0], followed_by({}, call.inputs, 1));
    return {picks.distinct ? scatter.last_rows() : scatter.summed_rows()};
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    Values grads(b.inputs.size());
    grads[0] = emit(Lookup{picks}, followed_by({b.grad()}, b.inputs, 1), b.input().type());
    return grads;
  }
};

inline Values Lookup::gradient(const Backward& b) const {
  Values grads(b.inputs.size());
  grads[0] = emit(ScatterAdd{picks}, followed_by({b.grad()}, b.inputs, 1), b.input().type());
  return grads;
}

/// (table, values, indices...) to the table with the values where the indices pick. Of several, the last stays.
struct Scatter {
  static constexpr std::string_view name = "scatter";
  Addressing picks;

  bool operator==(const Scatter&) const = default;
  [[nodiscard]] Values decompose(const Call& call) const {
    const RowScatter scatter(picks, call.results[0], call.inputs[1], followed_by({}, call.inputs, 2));
    return {scatter.last_rows(call.inputs[0])};
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    const Values indices = followed_by({}, b.inputs, 2);
    const Value picked = emit(Lookup{picks}, followed_by({b.grad()}, indices), b.input(1).type());
    Values grads(b.inputs.size());
    grads[0] = emit(*this, followed_by({b.grad(), full_like(picked, 0)}, indices), b.grad().type());
    grads[1] = reshape(RowScatter(picks, b.grad().type(), picked, indices).surviving_rows(), picked.shape());
    return grads;
  }
};

}  // namespace tsched::detail

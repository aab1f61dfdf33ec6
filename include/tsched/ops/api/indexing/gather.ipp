#pragma once

#include <algorithm>
#include <string_view>

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/indexing/gather.hpp"
#include "tsched/ops/indexing/lookup.hpp"
#include "tsched/ops/indexing/named_op.hpp"
#include "tsched/ops/indexing/range_check.hpp"

namespace tsched {
namespace detail {

/// The parts of a table that a user's indices pick, once they have been checked.
class Selection {
 public:
  /// As `gather` takes its indices.
  Selection(std::string_view op, Value table, int axis, Value indices, Site site)
      : op_(op), table_(table), site_(site), indices_{indices}, shape_(indices.shape()) {
    axis = checked_axes(op, table, {axis}, site)[0];
    if (indices.rank() != table.rank())
      reject(op, table, site, "the indices ", indices.type(), " must have as many axes as ", table.type());
    for (int other = 0; other < table.rank(); ++other) {
      const Extent own = table.shape()[other];
      if (other != axis && own.is_constant() && shape_[other].is_constant() && shape_[other].value() > own.value())
        reject(op, table, site, "the indices ", indices.type(), " are longer than ", table.type(), " along axis ",
               other);
    }
    check(indices, axis);
    picks_ = Addressing::along(axis, table.rank());
  }

  /// As `index` takes them.
  Selection(std::string_view op, Value table, const Values& indices, int first, Site site)
      : op_(op), table_(table), site_(site) {
    first = checked_axes(op, table, {first}, site)[0];
    const Dims whole = table.shape();
    if (indices.empty() || first + indices.size() > whole.size())
      reject(op, table, site, indices.size(), " index tensors do not suit ", table.type(), " from axis ", first, " on");
    const Dims common = common_shape(op, indices, site);
    shape_.assign(whole.begin(), whole.begin() + first);
    shape_.insert(shape_.end(), common.begin(), common.end());
    for (int axis = first; const Value& each : indices) {
      check(each, axis++);
      indices_.push_back(broadcast(each, shape_, site));
    }
    shape_.insert(shape_.end(), whole.begin() + first + std::ssize(indices), whole.end());
    picks_ = Addressing::from_axis(first, indices.size());
  }

  [[nodiscard]] Value read() const {
    const Inheriting parts = as_parts_of(op_, table_, site_);
    return emit(Lookup{picks_}, followed_by({table_}, indices_), {table_.dtype(), shape_});
  }

  [[nodiscard]] Value put(Value values) const {
    const Inheriting parts = as_parts_of(op_, table_, site_);
    return emit(Scatter{picks_}, followed_by({table_, fitted(values)}, indices_), table_.type());
  }

  /// Each element is rounded once.
  [[nodiscard]] Value add(Value values) const {
    if (is_logical(table_.dtype())) reject(op_, table_, site_, "cast ", table_.type(), " to a number first");
    const Inheriting parts = as_parts_of(op_, table_, site_);
    const DType wide = sum_type(table_.dtype());
    const Value sums = emit(ScatterAdd{picks_}, followed_by({fitted(values)}, indices_), {wide, table_.shape()});
    return cast(cast(table_, wide) + sums, table_.dtype());
  }

 private:
  void check(Value indices, int axis) const {
    if (!is_integer(indices.dtype())) reject(op_, table_, site_, "the indices are ", indices.type(), ", not integers");
    fail_if(out_of_range(indices, table_.shape()[axis], site_),
            cat(op_, ": an index is outside axis ", axis, " of ", table_.type()), site_);
  }

  [[nodiscard]] Value fitted(Value values) const {
    const TensorType picked{table_.dtype(), shape_};
    const Dims own = values.shape();
    const auto stretches = [](Extent from, Extent to) { return from == 1 || from == to; };
    if (values.dtype() != picked.dtype || own.size() > shape_.size() ||
        !std::equal(own.rbegin(), own.rend(), shape_.rbegin(), stretches)) {
      reject(op_, table_, site_, "the values are ", values.type(), ", but the indices pick ", picked);
    }
    return broadcast(values, shape_);
  }

  std::string_view op_;
  Value table_;
  Site site_;
  Addressing picks_;
  Values indices_;
  Dims shape_;
};

}  // namespace detail

TSCHED_API Value gather(Value x, int axis, Value indices, Site site) {
  return detail::Selection("gather", x, axis, indices, site).read();
}

TSCHED_API Value scatter(Value x, int axis, Value indices, Value values, Site site) {
  return detail::Selection("scatter", x, axis, indices, site).put(values);
}

TSCHED_API Value scatter_add(Value x, int axis, Value indices, Value values, Site site) {
  return detail::Selection("scatter_add", x, axis, indices, site).add(values);
}

TSCHED_API Value index(Value x, const Values& indices, int first_axis, Site site) {
  return detail::Selection("index", x, indices, first_axis, site).read();
}

TSCHED_API Value index_put(Value x, const Values& indices, Value values, int first_axis, Site site) {
  return detail::Selection("index_put", x, indices, first_axis, site).put(values);
}

TSCHED_API Value index_add(Value x, const Values& indices, Value values, int first_axis, Site site) {
  return detail::Selection("index_add", x, indices, first_axis, site).add(values);
}

}  // namespace tsched

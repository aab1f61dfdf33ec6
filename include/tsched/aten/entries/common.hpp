#pragma once

// What the families of entries share. Where an op's arguments only decide its result's shape, its entry ignores them
// and takes the shape that PyTorch recorded.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tsched/aten/table.hpp"
#include "tsched/graph/no_elements.hpp"
#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/api/broadcast.hpp"
#include "tsched/ops/api/gradient.hpp"
#include "tsched/ops/api/layout.hpp"
#include "tsched/ops/api/sum.hpp"

namespace tsched::detail::entries {

using aten::Aliasing;
using aten::Call;
using aten::Table;

/// One entry for some of ATen's ops, whose names have spaces between them.
struct Row {
  using WriteBack = Value (*)(Call&, std::size_t, Value);

  Row(std::string_view names, Value (*translate)(Call&), Aliasing how = Aliasing::none, WriteBack back = nullptr)
      : ops(names), one(translate), aliasing(how), write_back(back) {}
  Row(std::string_view names, Values (*translate)(Call&), Aliasing how = Aliasing::none, WriteBack back = nullptr)
      : ops(names), many(translate), aliasing(how), write_back(back) {}

  std::string_view ops;
  Value (*one)(Call&) = nullptr;
  Values (*many)(Call&) = nullptr;
  Aliasing aliasing;
  WriteBack write_back;
};

[[nodiscard]] inline std::vector<std::string> split_at(std::string_view text, char separator) {
  std::vector<std::string> words(1);
  for (const char each : text) {
    if (each == separator) {
      words.emplace_back();
    } else {
      words.back() += each;
    }
  }
  return words;
}

inline void add_rows(Table& table, std::initializer_list<Row> rows, const std::string& base = "self") {
  for (const Row& row : rows) {
    for (const std::string& name : split_at(row.ops, ' ')) {
      if (row.one != nullptr && row.aliasing == Aliasing::none) {
        table.add("aten." + name, row.one);
        continue;
      }
      const auto translate = [row](Call& c) { return row.one != nullptr ? Values{row.one(c)} : row.many(c); };
      table.add("aten." + name, aten::Entry{translate, row.aliasing, base, row.write_back});
    }
  }
}

/// The type that PyTorch computes in, between the steps of one op.
[[nodiscard]] inline DType working_type(DType type) { return type == DType::f64 ? type : DType::f32; }

/// An argument in the result's element type. It is empty if `optional` finds None.
[[nodiscard]] inline Value given(Call& c, std::string_view name = "self") { return c.operand(name, c.result().dtype); }
[[nodiscard]] inline Value optional(Call& c, std::string_view name) { return c.has(name) ? given(c, name) : Value{}; }

/// An argument as reals, for an op of several steps that should round only once.
[[nodiscard]] inline Value wide(Call& c, std::string_view name = "self") {
  return c.operand(name, working_type(c.result().dtype));
}

[[nodiscard]] inline Value truths(Call& c, std::string_view name = "self") { return c.operand(name, DType::boolean); }

/// The argument is a number that is known before any size is.
[[nodiscard]] inline bool is_literal(Call& c, std::string_view name) {
  const auto* extent = std::get_if<Extent>(&c.argument(name));
  return extent != nullptr ? extent->is_constant() : !std::holds_alternative<Value>(c.argument(name));
}

/// For an extent that decides which ops to use, or that may be 0. If it is named, the table asks again for each plan.
[[nodiscard]] inline std::int64_t known(Extent extent) {
  if (!extent.is_constant()) fail("the size ", extent, " must be a constant");
  return extent.value();
}

/// 0, with the gradient of x. Added to a value without one, it says who gets that value's gradient.
[[nodiscard]] inline Value gradient_only(Value x) {
  return where(logical_and(x > -HUGE_VAL, x < HUGE_VAL), x - stop_gradient(x), 0);
}

[[nodiscard]] inline Value is_nan(Value x) { return not_equal(x, x); }

[[nodiscard]] inline Value filled(Value like, double value) { return full(like.graph(), like.type(), value); }

/// 0, 1, 2 and so on, as i64.
[[nodiscard]] inline Value counting(Graph& graph, Extent count) { return iota(graph, {DType::i64, {count}}, 0); }

/// Each element's coordinate along one axis.
[[nodiscard]] inline Value places(Value like, int axis) { return iota(like.graph(), {DType::i64, like.shape()}, axis); }

[[nodiscard]] inline Value extent_value(Graph& graph, Extent extent, DType dtype) {
  return Call(graph, {{"extent", extent}}, {}).operand("extent", dtype);
}

/// Negative indices count from the end.
[[nodiscard]] inline Value wrapped(Value indices, Extent extent) {
  indices = cast(indices, DType::i64);
  return where(indices < 0, indices + extent_value(indices.graph(), extent, DType::i64), indices);
}

[[nodiscard]] inline Extent count_of(const Dims& shape) { return TensorType{DType::f32, shape}.count(); }

/// Extents `begin` up to `end`, where negative numbers count from the back.
[[nodiscard]] inline Dims extents_in(const Dims& shape, int begin, int end) {
  const int rank = static_cast<int>(shape.size());
  begin += begin < 0 ? rank : 0;
  end += end < 0 ? rank : 0;
  if (begin < 0 || end < begin || end > rank) fail("a tensor of shape [", join(shape), "] has too few axes");
  return {shape.begin() + begin, shape.begin() + end};
}

[[nodiscard]] inline Dims chained(std::initializer_list<Dims> parts) {
  Dims all;
  for (const Dims& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

[[nodiscard]] inline std::vector<int> axes_from(int begin, int end) {
  std::vector<int> axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

[[nodiscard]] inline std::vector<int> axis_list(Call& c, std::string_view name, int rank) {
  std::vector<int> axes = c.integers(name);
  for (int& axis : axes) axis = c.with(name, Extent(axis)).axis(name, rank);
  return axes;
}

[[nodiscard]] inline Value flat(Value x) { return reshape(x, {x.type().count()}); }

[[nodiscard]] inline Value at_least_1d(Value x) { return x.rank() == 0 ? flat(x) : x; }

[[nodiscard]] inline Value as_result(Call& c, Value x, std::size_t i = 0) { return reshape(x, c.result(i).shape); }

/// x with one axis replaced by any number of them.
[[nodiscard]] inline Value regrouped(Value x, int axis, const Dims& extents) {
  return reshape(x, chained({extents_in(x.shape(), 0, axis), extents, extents_in(x.shape(), axis + 1, x.rank())}));
}

[[nodiscard]] inline Value unsqueezed(Value x, int axis) {
  return reshape(x, chained({extents_in(x.shape(), 0, axis), {1}, extents_in(x.shape(), axis, x.rank())}));
}

/// x, whose last axis is to meet `axis` of a tensor of that rank.
[[nodiscard]] inline Value along(Value x, int axis, int rank) {
  return reshape(x, chained({x.shape(), Dims(std::max(rank - axis - 1, 0), 1)}));
}

[[nodiscard]] inline Value moved(Value x, int from, int to) {
  if (std::max(from, to) >= x.rank() || std::min(from, to) < 0) fail(x.type(), " has too few axes");
  std::vector<int> order = axes_from(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

[[nodiscard]] inline Value channels_last(Value x) { return moved(x, 1, x.rank() - 1); }
[[nodiscard]] inline Value channels_first(Value x) { return moved(x, x.rank() - 1, 1); }

[[nodiscard]] inline std::vector<int> undoing(const std::vector<int>& order) {
  std::vector<int> back(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) back.at(order[i]) = static_cast<int>(i);
  return back;
}

/// `count` elements, from `begin` on.
[[nodiscard]] inline Value narrowed(Value x, int axis, Extent begin, Extent count, std::int64_t step = 1) {
  if (count != 0) return slice(x, axis, begin, begin + (count - 1) * step + 1, step);
  TensorType empty = x.type();
  empty.shape.at(axis) = 0;
  return no_elements(x.graph(), empty);
}

/// Like `concat`, but a part may be empty.
[[nodiscard]] inline Value joined(Values parts, int axis) {
  std::erase_if(parts, [](Value part) { return part.type().count() == 0; });
  return concat(parts, axis);
}

/// Each element combined with all before it along an axis. Every step doubles the run that an element stands for.
[[nodiscard]] inline Value running(Value x, int axis, const std::function<Value(Value earlier, Value later)>& combine) {
  const std::int64_t extent = known(x.shape().at(axis));
  for (std::int64_t run = 1; run < extent; run *= 2) {
    const Value longer = combine(narrowed(x, axis, 0, extent - run), narrowed(x, axis, run, extent - run));
    x = concat({narrowed(x, axis, 0, run), longer}, axis);
  }
  return x;
}

[[nodiscard]] inline Dims broadcast_shape(Dims a, Dims b) {
  if (a.size() < b.size()) a.swap(b);
  std::transform(b.rbegin(), b.rend(), a.rbegin(), a.rbegin(), [](Extent x, Extent y) { return y == 1 ? x : y; });
  return a;
}

/// The element that `chosen` names along an axis, which stays with an extent of 1. Unlike a gather, it fuses whole.
[[nodiscard]] inline Value picked(Value x, int axis, Value chosen) {
  const Value hit = tsched::equal(places(x, axis), cast(chosen, DType::i64));
  const Value terms = where(hit, is_real(x.dtype()) ? x : cast(x, DType::i64), 0);
  return cast(unsqueezed(sum(terms, {axis}), axis), x.dtype());
}

/// A value for each of `count` axes, from a list of that many or of one.
[[nodiscard]] inline std::vector<int> per_axis(Call& c, std::string_view name, int count, std::vector<int> usual) {
  std::vector<int> values = c.integers(name);
  if (values.empty()) values = std::move(usual);
  if (values.size() == 1) values.resize(count, int{values[0]});
  if (std::ssize(values) != count) fail("the argument '", name, "' needs ", count, " numbers");
  return values;
}

}  // namespace tsched::detail::entries

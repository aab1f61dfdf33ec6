#pragma once

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/math.hpp"

namespace tsched::detail::entries {

/// For an op whose tensor and sizes only give the result's type.
[[nodiscard]] inline const TensorType& new_type(Call& c) {
  c.ignore({"self", "size", "stride"});
  return c.result();
}

inline Value arange_entry(Call& c) {
  c.ignore({"end"});
  const DType type = is_real(c.result().dtype) ? working_type(c.result().dtype) : DType::i64;
  Value x = cast(counting(c.graph(), c.result().count()), type);
  if (c.has("step")) x = x * c.operand("step", type);
  return c.has("start") ? x + c.operand("start", type) : x;
}

/// Each half counts from its own end, so both ends are exact.
inline Value linspace_entry(Call& c) {
  const Extent steps = c.extent("steps");
  const DType type = is_real(c.result().dtype) ? working_type(c.result().dtype) : DType::f64;
  const auto bound = [&](std::string_view name) {
    return cast(c.operand(name, is_real(c.result().dtype) ? type : DType::i64), type);
  };
  const Value start = bound("start");
  const Value end = bound("end");
  const Value i = cast(counting(c.graph(), steps), type);
  const Value last = maximum(extent_value(c.graph(), steps - 1, type), 1);
  const Value step = (end - start) / last;
  return where(i * 2 < last, start + step * i, end - step * (last - i));
}

/// The rows, and then the columns, of a matrix's elements on one side of a diagonal.
[[nodiscard]] inline Value triangle_indices(Call& c, bool is_upper) {
  const std::int64_t count = known(c.result().shape.at(1));
  const std::int64_t rows = c.integer("row");
  const std::int64_t columns = c.integer("col");
  constexpr std::int64_t most = std::int64_t{1} << 24;
  if (std::max({rows, columns, count}) > most) fail("it gives at most 2^24 indices, of as many rows and columns");
  const std::int64_t offset = std::clamp(c.integer("offset", 0), -most, most);
  std::vector<std::int64_t> all(2 * count);
  for (std::int64_t row = 0, next = 0; row < rows; ++row) {
    const std::int64_t end = is_upper ? columns : std::min(row + offset + 1, columns);
    for (std::int64_t column = is_upper ? std::max<std::int64_t>(row + offset, 0) : 0; column < end; ++column) {
      all.at(count + next) = column;
      all[next++] = row;
    }
  }
  return constant(c.graph(), Array(all, {2, count}));
}

inline void add_creation(Table& table) {
  // clang-format off
  add_rows(table, {
    {"zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided new_empty_strided",
     [](Call& c) { return full(c.graph(), new_type(c), 0); }},
    {"ones ones_like new_ones", [](Call& c) { return full(c.graph(), new_type(c), 1); }},
    {"full full_like new_full", [](Call& c) { return broadcast(given(c, "fill_value"), new_type(c).shape); }},
    {"fill", [](Call& c) { return broadcast(given(c, "value"), new_type(c).shape); }},
    {"copy", [](Call& c) { return broadcast(given(c, "src"), new_type(c).shape); }},
    {"scalar_tensor", [](Call& c) { return given(c, "s"); }},
    {"arange", arange_entry},
    {"linspace", linspace_entry},
    {"logspace", [](Call& c) {
      if (!is_real(c.result().dtype)) fail("only reals are supported");
      return pow(c.number("base", 10), linspace_entry(c));
    }},
    {"eye", [](Call& c) {
      c.ignore({"n", "m"});
      const Value like = full(c.graph(), c.result(), 0);
      return tsched::equal(places(like, 0), places(like, 1));
    }},
    {"tril_indices", [](Call& c) { return triangle_indices(c, false); }},
    {"triu_indices", [](Call& c) { return triangle_indices(c, true); }},
    {"one_hot", [](Call& c) {
      c.ignore({"num_classes"});
      const Value labels = unsqueezed(c.tensor(), c.tensor().rank());
      const Extent classes = c.result().shape.at(labels.rank() - 1);
      const Value end = extent_value(c.graph(), classes, DType::i64);
      fail_if(logical_or(labels < 0, labels >= end), "one_hot: a label is no class");
      return tsched::equal(labels, counting(c.graph(), classes));
    }},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries

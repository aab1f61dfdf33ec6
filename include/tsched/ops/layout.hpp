#pragma once

// Ops that move elements and change none. They cost nothing when a fused kernel reads through them.

#include <array>
#include <string_view>
#include <vector>

#include "tsched/ops/broadcast.hpp"

namespace tsched {

inline Value transpose(Value x, const std::vector<int>& order, Site site = Site::current());
inline Value slice(Value x, int axis, std::int64_t begin, std::int64_t end, Site site = Site::current());
inline Value pad(Value x, int axis, std::int64_t before, std::int64_t after, Site site = Site::current());

namespace detail {

struct Transpose {
  static constexpr std::string_view name = "transpose";
  static constexpr bool is_view = true;
  Axes axes;

  bool operator==(const Transpose&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    Coordinates from = at.coordinates();
    for (std::size_t i = 0; i < axes.size(); ++i) from[axes[i]] = at.coordinates()[i];
    return at.load(0, from);
  }
  [[nodiscard]] Values gradient(const Backward& b) const { return {transpose(b.grad(), inverse(axes))}; }
  [[nodiscard]] Value write_back(Value /*whole*/, Value part) const { return transpose(part, inverse(axes)); }
};

[[nodiscard]] inline Coordinates shifted(Coordinates at, int axis, std::int64_t by) {
  at[axis] = at[axis] + by;
  return at;
}

/// (whole, part) to the whole with the part in its place.
struct Splice {
  static constexpr std::string_view name = "overwrite";
  int axis = 0;
  std::int64_t begin = 0;
  bool operator==(const Splice&) const = default;

  [[nodiscard]] Scalar element(const Cursor& at) const {
    const Coordinates in_part = shifted(at.coordinates(), axis, -begin);
    const std::optional<Scalar> covered = inside(in_part, at.input(1).sizes());
    return covered ? where(*covered, at.load_or(1, in_part, 0, {}), at.load(0, at.coordinates())) : at.load(1, in_part);
  }

  [[nodiscard]] Values gradient(const Backward& b) const {
    const Value part = b.input(1);
    return {emit(*this, {b.grad(), full_like(part, 0)}, b.grad().type()),
            slice(b.grad(), axis, begin, begin + part.type().sizes()[axis])};
  }
};

struct Slice {
  static constexpr std::string_view name = "slice";
  static constexpr bool is_view = true;
  int axis = 0;
  std::int64_t begin = 0;

  bool operator==(const Slice&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    // Only now is a named extent's size known.
    const std::int64_t end = begin + at.result().sizes()[axis];
    if (end > at.input(0).sizes()[axis]) fail("the slice ends at ", end, ", outside axis ", axis, " of ", at.input(0));
    return at.load(0, shifted(at.coordinates(), axis, begin));
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    const std::int64_t rest = b.input().type().sizes()[axis] - b.result().type().sizes()[axis];
    return {pad(b.grad(), axis, begin, rest - begin)};
  }

  [[nodiscard]] Value write_back(Value whole, Value part) const {
    return emit(Splice{axis, begin}, {whole, part}, whole.type());
  }
};

struct Pad {
  static constexpr std::string_view name = "pad";
  int axis = 0;
  std::int64_t before = 0;

  bool operator==(const Pad&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    return at.load_or(0, shifted(at.coordinates(), axis, -before), 0, {});
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    return {slice(b.grad(), axis, before, before + b.input().type().sizes()[axis])};
  }
};

struct Concat {
  static constexpr std::string_view name = "concat";
  int axis = 0;

  bool operator==(const Concat&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    std::optional<Scalar> found;
    std::int64_t begin = 0;
    for (std::size_t part = 0; part < at.input_count(); ++part) {
      const Scalar own = at.load_or(part, shifted(at.coordinates(), axis, -begin), 0, {});
      found = found ? where(at.coordinates()[axis].scalar() < begin, *found, own) : own;
      begin += at.input(part).sizes()[axis];
    }
    return *found;
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    Values parts;
    std::int64_t end = 0;
    for (const Value& part : b.inputs) {
      const std::int64_t begin = std::exchange(end, end + part.type().sizes()[axis]);
      parts.push_back(slice(b.grad(), axis, begin, end));
    }
    return parts;
  }
};

template <StaticShape S, int... Order>
using Permuted = Extents<At<S, Order>...>;

template <StaticExtent First, StaticExtent... Rest>
struct Total {
  using type = First;
};
template <StaticExtent First, StaticExtent Second, StaticExtent... Rest>
struct Total<First, Second, Rest...> : Total<Plus<First, Second>, Rest...> {};

}  // namespace detail

/// Axis i of the result is axis `order[i]` of x.
inline Value transpose(Value x, const std::vector<int>& order, Site site) {
  const Dims from = x.shape();
  detail::Axes axes = order;
  for (int& axis : axes) axis += axis < 0 ? x.rank() : 0;
  if (!detail::is_permutation(axes, from.size())) {
    detail::reject("transpose", x, site, "[", detail::join(order), "] does not reorder the axes of ", x.type());
  }
  if (std::ranges::is_sorted(axes)) return x;
  TensorType result{x.dtype()};
  for (const int axis : axes) result.shape.push_back(from[axis]);
  return detail::emit(detail::Transpose{axes}, {x}, result, site);
}

/// Elements `begin` up to but not including `end` along one axis.
inline Value slice(Value x, int axis, std::int64_t begin, std::int64_t end, Site site) {
  axis = detail::checked_axes("slice", x, {axis}, site)[0];
  TensorType result = x.type();
  Extent& extent = result.shape[axis];
  if (begin < 0 || end <= begin || (extent.is_constant() && end > extent.value())) {
    detail::reject("slice", x, site, begin, " to ", end, " is no part of axis ", axis, " of ", x.type());
  }
  if (begin == 0 && extent == end) return x;
  extent = end - begin;
  return detail::emit(detail::Slice{axis, begin}, {x}, result, site);
}

/// Adds zeros at both ends of one axis.
inline Value pad(Value x, int axis, std::int64_t before, std::int64_t after, Site site) {
  axis = detail::checked_axes("pad", x, {axis}, site)[0];
  if (before < 0 || after < 0) detail::reject("pad", x, site, "cannot add ", before, " and ", after, " zeros");
  if (before == 0 && after == 0) return x;
  TensorType result = x.type();
  result.shape[axis] = result.shape[axis] + before + after;
  return detail::emit(detail::Pad{axis, before}, {x}, result, site);
}

inline Value concat(const Values& parts, int axis, Site site = Site::current()) {
  if (parts.empty()) detail::fail("concat at ", site, ": there is nothing to join");
  axis = detail::checked_axes("concat", parts[0], {axis}, site)[0];
  TensorType result = parts[0].type();
  for (std::size_t i = 1; i < parts.size(); ++i) {
    TensorType part = parts[i].type();
    const Extent length = part.rank() == result.rank() ? std::exchange(part.shape[axis], result.shape[axis]) : 0;
    if (part != result) {
      detail::reject("concat", parts[0], site, parts[0].type(), " and ", parts[i].type(), " differ beyond axis ", axis);
    }
    result.shape[axis] = result.shape[axis] + length;
  }
  return parts.size() == 1 ? parts[0] : detail::emit(detail::Concat{axis}, parts, result, site);
}

/// With no axes given, it swaps the two of a matrix.
template <int... Order, Element T, StaticShape S>
auto transpose(const Tensor<T, S>& x, Site site = Site::current()) {
  if constexpr (sizeof...(Order) == 0) {
    return transpose<1, 0>(x, site);
  } else {
    static_assert(sizeof...(Order) == S::rank && detail::distinct_axes<S::rank, Order...>,
                  "transpose: name every axis once");
    return Tensor<T, detail::Permuted<S, Order...>>(transpose(Value(x), {Order...}, site));
  }
}

template <int Axis, std::int64_t Begin, std::int64_t End, Element T, StaticShape S>
auto slice(const Tensor<T, S>& x, Site site = Site::current()) {
  using Whole = detail::At<S, Axis>;
  static_assert(detail::distinct_axes<S::rank, Axis>, "slice: the tensor has no such axis");
  static_assert(0 <= Begin && Begin < End && (!Whole::fixed || End <= detail::fixed_value<Whole>),
                "slice: the range must be inside the axis, and not empty");
  return Tensor<T, detail::WithExtent<S, Axis, detail::FixedOrOne<End - Begin>>>(
      slice(Value(x), Axis, Begin, End, site));
}

template <int Axis, std::int64_t Before, std::int64_t After, Element T, StaticShape S>
auto pad(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(detail::distinct_axes<S::rank, Axis>, "pad: the tensor has no such axis");
  static_assert(Before >= 0 && After >= 0 && Before + After > 0, "pad: add at least one zero, and take none away");
  using Padded = detail::Plus<detail::At<S, Axis>, detail::FixedOrOne<Before + After>>;
  return Tensor<T, detail::WithExtent<S, Axis, Padded>>(pad(Value(x), Axis, Before, After, site));
}

/// Errors name the line of the first part, as no default argument can follow a pack.
template <int Axis, Element T, StaticShape S, TypedTensor... Rest>
auto concat(const Tensor<T, S>& first, const Rest&... rest) {
  using Length = typename detail::Total<detail::At<S, Axis>, detail::At<typename Rest::shape_type, Axis>...>::type;
  using Result = detail::WithExtent<S, Axis, Length>;
  static_assert(detail::distinct_axes<S::rank, Axis>, "concat: the tensors have no such axis");
  static_assert((std::same_as<T, typename Rest::element_type> && ...), "concat: the parts differ in element type");
  static_assert((detail::same_shape<Result, detail::WithExtent<typename Rest::shape_type, Axis, Length>> && ...),
                "concat: the parts must agree on every other axis");
  return Tensor<T, Result>(concat(Values{first, rest...}, Axis, detail::producer_of(first).origin.site));
}

}  // namespace tsched

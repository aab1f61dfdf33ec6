#pragma once

#include <string_view>

#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/elementwise.hpp"

namespace tsched::detail {

struct Cast {
  static constexpr std::string_view name = "cast";
  Scalar operator()(Scalar x) const { return x; }
  static Values gradient(const Backward& b) { return {emit(Cast{}, {b.grad()}, b.input().type())}; }
};

struct Negate {
  static constexpr std::string_view name = "negate";
  Scalar operator()(Scalar x) const { return -x; }
  static Values gradient(const Backward& b) { return {map(Negate{}, b.grad())}; }
};

struct Add {
  static constexpr std::string_view name = "add";
  Scalar operator()(Scalar a, Scalar b) const { return a + b; }
  static Values gradient(const Backward& b) { return {b.grad(), b.grad()}; }
};

struct Subtract {
  static constexpr std::string_view name = "subtract";
  Scalar operator()(Scalar a, Scalar b) const { return a - b; }
  static Values gradient(const Backward& b) { return {b.grad(), map(Negate{}, b.grad())}; }
};

struct Multiply {
  static constexpr std::string_view name = "multiply";
  Scalar operator()(Scalar a, Scalar b) const { return a * b; }
  static Values gradient(const Backward& b);
};

struct Divide {
  static constexpr std::string_view name = "divide";
  Scalar operator()(Scalar a, Scalar b) const { return a / b; }
  static Values gradient(const Backward& b);
};

struct MultiplyAdd {
  static constexpr std::string_view name = "fma";
  Scalar operator()(Scalar a, Scalar b, Scalar c) const { return fma(a, b, c); }
  static Values gradient(const Backward& b);
};

struct Extreme {
  static constexpr std::string_view name = "maximum or minimum";
  Opcode opcode = Opcode::max;

  bool operator==(const Extreme&) const = default;
  Scalar operator()(Scalar a, Scalar b) const { return binary(opcode, a, b); }
  [[nodiscard]] Values gradient(const Backward& b) const;
};

struct Compare {
  static constexpr std::string_view name = "compare";
  Opcode opcode = Opcode::less;

  bool operator==(const Compare&) const = default;
  Scalar operator()(Scalar a, Scalar b) const { return binary(opcode, a, b); }
};

struct CompareWithNumber {
  static constexpr std::string_view name = "compare";
  Opcode opcode = Opcode::less;
  long double number = 0;
  bool number_first = false;

  bool operator==(const CompareWithNumber&) const = default;
  Scalar operator()(Scalar x) const { return compare(opcode, x, number, number_first); }
};

struct Not {
  static constexpr std::string_view name = "logical_not";
  Scalar operator()(Scalar x) const { return !x; }
};

struct Connect {
  static constexpr std::string_view name = "logic";
  Connective how = Connective::both;

  bool operator==(const Connect&) const = default;
  Scalar operator()(Scalar a, Scalar b) const {
    return how == Connective::both ? a && b : how == Connective::either ? a || b : a != b;
  }
};

struct Clamp {
  static constexpr std::string_view name = "clamp";
  Scalar operator()(Scalar x, Scalar low, Scalar high) const { return clamp(x, low, high); }
  static Values gradient(const Backward& b);
};

struct Where {
  static constexpr std::string_view name = "where";
  Scalar operator()(Scalar condition, Scalar a, Scalar b) const { return where(condition, a, b); }
  static Values gradient(const Backward& b);
};

/// As f32, unless it is f64.
[[nodiscard]] inline Value widen(Value x, Site site = {}) { return cast(x, real_type(x.dtype()), site); }

/// a * b + c, rounded once. The result has the elements of `a`.
[[nodiscard]] inline Value multiply_add(Value a, Value b, Value c, Site site = {}) {
  return zip(MultiplyAdd{}, {a, b, c}, a.dtype(), site);
}

inline Values Multiply::gradient(const Backward& b) { return {b.grad() * b.input(1), b.grad() * b.input(0)}; }

inline Values Divide::gradient(const Backward& b) {
  const Value scaled = b.grad() / b.input(1);
  return {scaled, -(scaled * b.result())};
}

inline Values MultiplyAdd::gradient(const Backward& b) {
  const auto times = [&](Value factor, Value like) { return cast(widen(b.grad()) * widen(factor), like.dtype()); };
  return {times(b.input(1), b.input(0)), times(b.input(0), b.input(1)), cast(b.grad(), b.input(2).dtype())};
}

/// A tie gives each side half. Where either is NaN, neither loses.
inline Values Extreme::gradient(const Backward& b) const {
  const Value share = where(equal(b.input(0), b.input(1)), b.grad() * 0.5, b.grad());
  const auto for_side = [&](Value own, Value other) {
    return where(opcode == Opcode::max ? own < other : other < own, 0, share);
  };
  return {for_side(b.input(0), b.input(1)), for_side(b.input(1), b.input(0))};
}

inline Values Clamp::gradient(const Backward& b) {
  const Value x = b.input(0);
  const Value low = b.input(1);
  const Value high = b.input(2);
  const Value has_room = (low < high) | tsched::equal(high, HUGE_VAL);  // `clamp_min` has no upper bound
  return {where((x >= low) & (x <= high), b.grad(), 0), where((x < low) & has_room, b.grad(), 0),
          where((x > high) | (high < low), b.grad(), 0)};
}

inline Values Where::gradient(const Backward& b) {
  return {{}, where(b.input(0), b.grad(), 0), where(b.input(0), 0, b.grad())};
}

}  // namespace tsched::detail

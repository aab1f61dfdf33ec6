#pragma once

#include <string_view>

#include "tsched/ops/elementwise.hpp"

namespace tsched {
namespace detail {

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

[[nodiscard]] inline Value comparison(Opcode opcode, const Term& a, const Term& b, Site site) {
  if (!a.tensor) return zip(CompareWithNumber{opcode, a.number, true}, {b.tensor}, DType::boolean, site);
  if (!b.tensor) return zip(CompareWithNumber{opcode, b.number, false}, {a.tensor}, DType::boolean, site);
  return zip(Compare{opcode}, alike(Compare::name, {a, b}, site), DType::boolean, site);
}

struct Where {
  static constexpr std::string_view name = "where";
  Scalar operator()(Scalar condition, Scalar a, Scalar b) const { return where(condition, a, b); }
  static Values gradient(const Backward& b);
};

template <class C, class X>
struct Selected {
  using type = Value;
};
template <TypedTensor C, TypedTensor X>
struct Selected<C, X> : Joined<void, X, Tensor<typename X::element_type, typename C::shape_type>> {
  static_assert(std::same_as<typename C::element_type, bool>, "where: the condition must have bool elements");
};

// What the operators call, and what ops call to pass on the user's line.

template <TensorLike X>
Like<X> negate(const X& x, Site site = Site::current()) {
  return Like<X>(map(Negate{}, x, site));
}

template <class A, class B>
  requires Operands<A, B>
auto add(const A& a, const B& b, Site site = Site::current()) {
  return Join<A, B>(combine(Add{}, a, b, site));
}

template <class A, class B>
  requires Operands<A, B>
auto subtract(const A& a, const B& b, Site site = Site::current()) {
  return Join<A, B>(combine(Subtract{}, a, b, site));
}

template <class A, class B>
  requires Operands<A, B>
auto multiply(const A& a, const B& b, Site site = Site::current()) {
  return Join<A, B>(combine(Multiply{}, a, b, site));
}

template <class A, class B>
  requires Operands<A, B>
auto divide(const A& a, const B& b, Site site = Site::current()) {
  static_assert(RealOrErased<A> && RealOrErased<B>, "divide: the operands must be real; cast them");
  const Value quotient = combine(Divide{}, a, b, site);
  return Join<A, B>(require_real("divide", quotient, site));
}

template <class A, class B>
  requires Operands<A, B>
auto less(const A& a, const B& b, Site site = Site::current()) {
  return Join<A, B, bool>(comparison(Opcode::less, a, b, site));
}

template <class A, class B>
  requires Operands<A, B>
auto less_equal(const A& a, const B& b, Site site = Site::current()) {
  return Join<A, B, bool>(comparison(Opcode::less_equal, a, b, site));
}

}  // namespace detail

inline Value cast(Value x, DType dtype, Site site = Site::current()) {
  return dtype == x.dtype() ? x : detail::emit(detail::Cast{}, {x}, {dtype, x.shape()}, site);
}

template <Element To, Element T, StaticShape S>
Tensor<To, S> cast(const Tensor<T, S>& x, Site site = Site::current()) {
  return Tensor<To, S>(cast(Value(x), dtype_of<To>, site));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto maximum(const A& a, const B& b, Site site = Site::current()) {
  return detail::Join<A, B>(
      detail::combine(detail::Extreme{detail::Opcode::max}, a, b, site, detail::Literal::rounded));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto minimum(const A& a, const B& b, Site site = Site::current()) {
  return detail::Join<A, B>(
      detail::combine(detail::Extreme{detail::Opcode::min}, a, b, site, detail::Literal::rounded));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto equal(const A& a, const B& b, Site site = Site::current()) {
  return detail::Join<A, B, bool>(detail::comparison(detail::Opcode::equal, a, b, site));
}

/// `a` where the condition holds, and `b` elsewhere.
template <TensorLike C, class A, class B>
  requires detail::Operands<A, B>
auto where(const C& condition, const A& a, const B& b, Site site = Site::current()) {
  const Value test = condition;
  if (!detail::is_logical(test.dtype()))
    detail::reject("where", test, site, "the condition is ", test.type(), ", not bool");
  const Values choices = detail::alike("where", {a, b}, site);
  using Result = typename detail::Selected<C, detail::Join<A, B>>::type;
  return Result(detail::zip(detail::Where{}, {test, choices[0], choices[1]}, choices[0].dtype(), site));
}

namespace detail {

[[nodiscard]] inline Value widen(Value x, Site site = {}) { return cast(x, DType::f32, site); }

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

inline Values Where::gradient(const Backward& b) {
  return {{}, where(b.input(0), b.grad(), 0), where(b.input(0), 0, b.grad())};
}

}  // namespace detail
}  // namespace tsched

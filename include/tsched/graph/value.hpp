#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/core/tensor_type.hpp"

namespace tsched {

class Graph;

namespace detail {

struct GraphData;

using ValueId = std::uint32_t;

/// The part of a graph that handles point to. It stays put when the graph moves.
struct ValueTable {
  struct Entry {
    TensorType type;
    std::size_t node = 0;
  };
  Graph* graph = nullptr;
  std::vector<Entry> entries{};
};

/// An operand that knows its line. Operators cannot take default arguments, but this conversion can.
template <class X>
struct Located {
  template <std::derived_from<X> Handle>
  Located(const Handle& operand, Site where = Site::current()) : value(operand), site(where) {}
  const X& value;
  Site site;
};

template <class T>
concept Number = std::is_arithmetic_v<T>;

template <class T>
concept Operand = Number<T> || requires { typename T::is_tensor; };

/// Gives a handle its operators, which forward to the functions of ops/api/arithmetic.hpp.
/// Logic is spelled `& | ^ ~`, since `!` and `&&` ask whether a Value is empty.
template <class X>
struct Operators {
  using is_tensor = void;

  // clang-format off
  template <Operand B> friend auto operator+(Located<X> a, const B& b) { return add(a.value, b, a.site); }
  template <Operand B> friend auto operator-(Located<X> a, const B& b) { return subtract(a.value, b, a.site); }
  template <Operand B> friend auto operator*(Located<X> a, const B& b) { return multiply(a.value, b, a.site); }
  template <Operand B> friend auto operator/(Located<X> a, const B& b) { return divide(a.value, b, a.site); }
  template <Operand B> friend auto operator<(Located<X> a, const B& b) { return less(a.value, b, a.site); }
  template <Operand B> friend auto operator>(Located<X> a, const B& b) { return less(b, a.value, a.site); }
  template <Operand B> friend auto operator<=(Located<X> a, const B& b) { return less_equal(a.value, b, a.site); }
  template <Operand B> friend auto operator>=(Located<X> a, const B& b) { return less_equal(b, a.value, a.site); }
  template <Operand B> friend auto operator!=(Located<X> a, const B& b) { return not_equal(a.value, b, a.site); }
  template <Operand B> friend auto operator&(Located<X> a, const B& b) { return logical_and(a.value, b, a.site); }
  template <Operand B> friend auto operator|(Located<X> a, const B& b) { return logical_or(a.value, b, a.site); }
  template <Operand B> friend auto operator^(Located<X> a, const B& b) { return logical_xor(a.value, b, a.site); }
  template <Number A> friend auto operator+(A a, Located<X> b) { return add(a, b.value, b.site); }
  template <Number A> friend auto operator-(A a, Located<X> b) { return subtract(a, b.value, b.site); }
  template <Number A> friend auto operator*(A a, Located<X> b) { return multiply(a, b.value, b.site); }
  template <Number A> friend auto operator/(A a, Located<X> b) { return divide(a, b.value, b.site); }
  template <Number A> friend auto operator<(A a, Located<X> b) { return less(a, b.value, b.site); }
  template <Number A> friend auto operator>(A a, Located<X> b) { return less(b.value, a, b.site); }
  template <Number A> friend auto operator<=(A a, Located<X> b) { return less_equal(a, b.value, b.site); }
  template <Number A> friend auto operator>=(A a, Located<X> b) { return less_equal(b.value, a, b.site); }
  template <Number A> friend auto operator!=(A a, Located<X> b) { return not_equal(a, b.value, b.site); }
  template <Number A> friend auto operator&(A a, Located<X> b) { return logical_and(a, b.value, b.site); }
  template <Number A> friend auto operator|(A a, Located<X> b) { return logical_or(a, b.value, b.site); }
  template <Number A> friend auto operator^(A a, Located<X> b) { return logical_xor(a, b.value, b.site); }
  friend auto operator~(Located<X> a) { return logical_not(a.value, a.site); }
  friend auto operator-(Located<X> a) { return negate(a.value, a.site); }
  // clang-format on

 private:
  friend X;
  Operators() = default;
};

}  // namespace detail

/// A tensor whose type is checked when a node is added, not when C++ is compiled. Gradients, decompositions and
/// passes are written on these, so they are compiled once and not once per shape.
class Value : public detail::Operators<Value> {
 public:
  /// No value: "no gradient".
  Value() = default;

  explicit operator bool() const { return table_ != nullptr; }
  [[nodiscard]] Graph& graph() const { return *table().graph; }
  /// Tells it from the other values of its graph.
  [[nodiscard]] std::uint32_t id() const { return id_; }
  [[nodiscard]] TSCHED_API TensorType type() const;
  [[nodiscard]] DType dtype() const { return table().entries[id_].type.dtype; }
  [[nodiscard]] TSCHED_API Dims shape() const;
  [[nodiscard]] int rank() const { return table().entries[id_].type.rank(); }

 private:
  friend struct detail::GraphData;

  Value(const detail::ValueTable& table, detail::ValueId id) : table_(&table), id_(id) {}

  [[nodiscard]] const detail::ValueTable& table() const {
    if (table_ == nullptr) detail::fail("an empty Value was used as a tensor");
    return *table_;
  }

  const detail::ValueTable* table_ = nullptr;
  detail::ValueId id_ = 0;
};

using Values = std::vector<Value>;

namespace detail {

TSCHED_API void require_type(Value value, DType dtype, const Dims& shape);

}  // namespace detail

}  // namespace tsched

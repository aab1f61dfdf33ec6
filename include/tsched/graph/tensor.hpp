#pragma once

#include <concepts>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <utility>

#include "tsched/core/shape.hpp"
#include "tsched/graph/value.hpp"

namespace tsched {

/// A light handle to a value in a graph, valid as long as the graph.
template <Element T, StaticShape S>
class Tensor : public detail::Operators<Tensor<T, S>> {
 public:
  using element_type = T;
  using shape_type = S;

  [[nodiscard]] static TensorType type() { return {dtype_of<T>, S::erase()}; }

  explicit Tensor(Value value) : value_(value) {
    if (value.type() != type()) detail::fail("a value of type ", value.type(), " is not a ", type());
  }

  /// `2 * batch` and `batch + batch` are two types, and one extent.
  template <StaticShape Other>
    requires detail::same_shape<S, Other>
  Tensor(const Tensor<T, Other>& other) : Tensor(Value(other)) {}

  operator Value() const { return value_; }
  [[nodiscard]] Graph& graph() const { return value_.graph(); }

 private:
  Value value_;
};

template <class X>
concept TypedTensor = requires {
  typename X::is_tensor;
  typename X::shape_type;
};

/// A Tensor or a Value. Functions that keep the shape take either.
template <class X>
concept TensorLike = TypedTensor<X> || std::same_as<X, Value>;

/// Host data for one input of one run. It refers to the data and does not own it.
struct [[nodiscard]] Binding {
  std::string_view name;
  DType dtype = DType::f32;
  std::span<const std::byte> bytes;
};

namespace detail {

/// A tensor that is also known by name, to programs compiled from its graph. The name outlives the graph.
template <Element T, StaticShape S>
class NamedTensor : public Tensor<T, S> {
 public:
  NamedTensor(Value value, std::string name) : Tensor<T, S>(value), name_(std::move(name)) {}
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  std::string name_;
};

template <class X>
struct Plain {
  using type = Value;
};
template <TypedTensor X>
struct Plain<X> {
  using type = Tensor<typename X::element_type, typename X::shape_type>;
};

/// What an op that keeps the type gives for X.
template <TensorLike X>
using Like = typename Plain<X>::type;

template <class X>
concept RealOrErased = !TypedTensor<X> || Real<typename X::element_type>;

}  // namespace detail

template <Element T, StaticShape S>
class Input : public detail::NamedTensor<T, S> {
 public:
  using detail::NamedTensor<T, S>::NamedTensor;

  // NOLINTBEGIN(misc-unconventional-assign-operator): `images = x` names an argument and changes nothing
  template <std::ranges::contiguous_range Data>
  Binding operator=(const Data& data) const {
    static_assert(std::same_as<std::ranges::range_value_t<Data>, T>, "the data must have the input's element type");
    return {this->name(), dtype_of<T>, std::as_bytes(std::span(data))};
  }
  Binding operator=(const Array& data) const { return {this->name(), data.dtype(), data.bytes()}; }
  // NOLINTEND(misc-unconventional-assign-operator)
};

/// Named state. As a tensor it has the value from before the step.
template <Element T, StaticShape S>
class Variable : public detail::NamedTensor<T, S> {
 public:
  using detail::NamedTensor<T, S>::NamedTensor;
};

/// A result that `Program::read` can fetch.
template <Element T, StaticShape S>
class Output : public detail::NamedTensor<T, S> {
 public:
  using detail::NamedTensor<T, S>::NamedTensor;
};

}  // namespace tsched

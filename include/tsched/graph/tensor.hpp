#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <utility>

#include "tsched/core/internal.hpp"
#include "tsched/core/shape.hpp"
#include "tsched/graph/binding.hpp"
#include "tsched/graph/value.hpp"

namespace tsched {

/// A light handle to a value in a graph, valid as long as the graph.
template <Element T, StaticShape S>
class Tensor : public detail::Operators<Tensor<T, S>> {
 public:
  using element_type = T;
  using shape_type = S;

  [[nodiscard]] static TensorType type() { return {dtype_of<T>, S::erase()}; }

  explicit Tensor(Value value) : value_(value) { detail::require_type(value, dtype_of<T>, S::erase()); }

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
concept TensorLike = TypedTensor<X> || std::derived_from<X, Value>;

namespace detail {

/// A tensor that is also known by name, to programs compiled from its graph. The name outlives the graph.
template <TensorLike Base>
class NamedTensor : public Base {
 public:
  [[nodiscard]] const std::string& name() const { return name_; }

 protected:
  NamedTensor(Value value, std::string name) : Base(value), name_(std::move(name)) {}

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

/// A tensor that a call can bind to the caller's memory.
template <TensorLike Base, bool IsOutput>
class BoundTensor : public NamedTensor<Base> {
 public:
  // NOLINTBEGIN(misc-unconventional-assign-operator): `images = x` names an argument and changes nothing
  template <std::ranges::contiguous_range Data>
  Binding operator=(Data&& data) const {
    if constexpr (std::ranges::borrowed_range<Data>) {
      return bind(std::span(data), Binding::Kind::host);
    } else {
      return adopt(std::forward<Data>(data));
    }
  }

  template <class U>
    requires Element<std::remove_const_t<U>>
  Binding operator=(const DeviceData<U>& data) const {
    return bind(data.elements, data.kind);
  }

  Binding operator=(const Array& data) const
    requires(!IsOutput)
  {
    return {.name = this->name(), .dtype = data.dtype(), .bytes = data.bytes(), .shape = data.shape()};
  }

  template <class Data>
    requires(!IsOutput && std::same_as<std::remove_const_t<Data>, Array>)
  Binding operator=(Data&& data) const {
    return adopt(std::forward<Data>(data));
  }
  // NOLINTEND(misc-unconventional-assign-operator)

 protected:
  BoundTensor(Value value, std::string name) : NamedTensor<Base>(value, std::move(name)) {}

 private:
  /// A binding may be kept in a list, and outlive the expression that made it. Nobody could read what is written there.
  template <std::move_constructible Temporary>
  [[nodiscard]] Binding adopt(Temporary&& data) const {
    const auto owned = std::make_shared<Temporary>(std::forward<Temporary>(data));
    Binding binding = *this = *owned;
    binding.writable = false;
    binding.owned = owned;
    return binding;
  }

  template <class U, std::size_t N>
  [[nodiscard]] Binding bind(std::span<U, N> data, Binding::Kind kind) const {
    using T = std::remove_const_t<U>;
    if constexpr (TypedTensor<Base>) {
      static_assert(std::same_as<T, typename Base::element_type>, "the data must have the tensor's element type");
    } else {
      static_assert(Element<T>, "the data must have one of the element types");
    }
    static_assert(!IsOutput || !std::is_const_v<U>, "an output cannot be written to const data");
    return {this->name(), dtype_of<T>, std::as_bytes(data), kind, !std::is_const_v<U>};
  }
};

}  // namespace detail

/// `x = data` gives it a value for a call.
template <Element T, StaticShape S>
class Input : public detail::BoundTensor<Tensor<T, S>, false> {
 public:
  using detail::BoundTensor<Tensor<T, S>, false>::operator=;

 private:
  friend struct detail::Internal;
  Input(Value value, std::string name) : detail::BoundTensor<Tensor<T, S>, false>(value, std::move(name)) {}
};

/// Named state. As a tensor it has the value from before the step.
template <Element T, StaticShape S>
class Variable : public detail::NamedTensor<Tensor<T, S>> {
  friend struct detail::Internal;
  Variable(Value value, std::string name) : detail::NamedTensor<Tensor<T, S>>(value, std::move(name)) {}
};

/// A result that `Program::read` can fetch. `y = data` has a call write it there.
template <Element T, StaticShape S>
class Output : public detail::BoundTensor<Tensor<T, S>, true> {
 public:
  using detail::BoundTensor<Tensor<T, S>, true>::operator=;

 private:
  friend struct detail::Internal;
  Output(Value value, std::string name) : detail::BoundTensor<Tensor<T, S>, true>(value, std::move(name)) {}
};

// The same three for types that are known only at run time. Each is a Value, and programs check its data in the call.

class InputValue : public detail::BoundTensor<Value, false> {
 public:
  using detail::BoundTensor<Value, false>::operator=;

 private:
  friend struct detail::Internal;
  InputValue(Value value, std::string name) : BoundTensor(value, std::move(name)) {}
};

class VariableValue : public detail::NamedTensor<Value> {
  friend struct detail::Internal;
  VariableValue(Value value, std::string name) : NamedTensor(value, std::move(name)) {}
};

class OutputValue : public detail::BoundTensor<Value, true> {
 public:
  using detail::BoundTensor<Value, true>::operator=;

 private:
  friend struct detail::Internal;
  OutputValue(Value value, std::string name) : BoundTensor(value, std::move(name)) {}
};

}  // namespace tsched

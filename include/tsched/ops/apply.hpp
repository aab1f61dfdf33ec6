#pragma once

#include <concepts>
#include <vector>

#include "tsched/ops/elementwise.hpp"

namespace tsched {
namespace detail {

template <class T>
concept HasResultType = requires(const T& op, const std::vector<TensorType>& inputs) {
  { op.result(inputs) } -> std::convertible_to<TensorType>;
};

/// An op that knows the line it was written on, since no default argument can follow a pack.
struct LocatedOp {
  template <Operation O>
  LocatedOp(const O& operation, Site where = Site::current()) : op(operation), site(where), arity(scalar_arity<O>()) {
    if constexpr (HasResultType<O>) {
      result = [](const Op& self, const std::vector<TensorType>& inputs) -> TensorType {
        return self.as<O>()->result(inputs);
      };
    }
  }

  [[nodiscard]] Value operator()(Values inputs) const {
    if (arity != 0) {
      if (arity != inputs.size()) reject(op.name(), inputs[0], site, "takes ", arity, " inputs, not ", inputs.size());
      const Dims shape = common_shape(op.name(), inputs, site);
      for (Value& x : inputs) x = broadcast(x, shape, site);
    }
    std::vector<TensorType> types;
    for (const Value& x : inputs) types.push_back(x.type());
    const TensorType type = result != nullptr ? result(op, types) : types[0];
    if (arity != 0 && type.shape != types[0].shape) {
      reject(op.name(), inputs[0], site, "a scalar formula cannot turn ", types[0], " into ", type);
    }
    return emit(op, inputs, type, site);
  }

  Op op;
  Site site;
  std::size_t arity;
  TensorType (*result)(const Op&, const std::vector<TensorType>&) = nullptr;
};

}  // namespace detail

/// Adds a node for an op of your own. Its result is like the first input, unless the op has a `result` function;
/// name the handle's type then, as in `apply<Tensor<float, Shape<4>>>(op, x)`.
template <class Result = void, TensorLike X, TensorLike... Rest>
  requires(std::is_void_v<Result> || TensorLike<Result>)
auto apply(const detail::LocatedOp& op, const X& x, const Rest&... rest) {
  return std::conditional_t<std::is_void_v<Result>, detail::Like<X>, Result>(op({Value(x), Value(rest)...}));
}

}  // namespace tsched

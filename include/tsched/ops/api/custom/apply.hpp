#pragma once

#include <concepts>
#include <type_traits>
#include <vector>

#include "tsched/graph/api.hpp"

namespace tsched {
namespace detail {

using Types = std::vector<TensorType>;

template <class T>
concept HasResultType = requires(const T& op, const Types& inputs) {
  { op.result(inputs) } -> std::convertible_to<TensorType>;
};

template <class T>
concept HasResultTypes = requires(const T& op, const Types& inputs) {
  { op.results(inputs) } -> std::convertible_to<Types>;
};

[[nodiscard]] TSCHED_API bool any_from(Positions positions, std::size_t first);

/// An op that knows the line it was written on, since no default argument can follow a pack.
class LocatedOp {
 public:
  template <Operation O>
  LocatedOp(const O& operation, Site site = Site::current()) : op_(operation), site_(site), arity_(scalar_arity<O>()) {
    if constexpr (HasResultTypes<O>) {
      results_ = [](const Op& self, const Types& inputs) -> Types { return self.as<O>()->results(inputs); };
    } else if constexpr (HasResultType<O>) {
      results_ = [](const Op& self, const Types& inputs) -> Types { return {self.as<O>()->result(inputs)}; };
    }
  }

  /// The op's own results, and then the inputs that it updates.
  [[nodiscard]] TSCHED_API Values operator()(Graph& graph, Values inputs) const;

 private:
  template <Printable... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(op_.name(), " at ", site_, ": ", cat(parts...));
  }

  [[nodiscard]] TSCHED_API Types result_types(const Values& inputs, const Traits& traits) const;

  Op op_;
  Site site_;
  std::size_t arity_;
  Types (*results_)(const Op&, const Types&) = nullptr;
};

}  // namespace detail

/// Adds a node for an op of your own, with any number of inputs and results.
TSCHED_API Values apply(Graph& graph, const detail::LocatedOp& op, const Values& inputs = {});

/// Gives the op's first result, or x if it has none. The result is like x, unless the op has a `result` function; name
/// the handle's type then, as in `apply<Tensor<float, Shape<4>>>(op, x)`.
template <class Result = void, TensorLike X, TensorLike... Rest>
  requires(std::is_void_v<Result> || TensorLike<Result>)
auto apply(const detail::LocatedOp& op, const X& x, const Rest&... rest) {
  const Values results = op(x.graph(), {Value(x), Value(rest)...});
  return std::conditional_t<std::is_void_v<Result>, detail::Like<X>, Result>(results.empty() ? Value(x) : results[0]);
}

}  // namespace tsched

#pragma once

#include <type_traits>
#include <vector>

#include "tsched/ops/elementwise.hpp"
#include "tsched/ops/overwrite.hpp"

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

[[nodiscard]] inline bool any_from(Positions positions, std::size_t first) {
  for (std::size_t i = first; i < Positions::limit; ++i) {
    if (positions.contains(i)) return true;
  }
  return false;
}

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
  [[nodiscard]] Values operator()(Graph& graph, Values inputs) const {
    if (arity_ != 0) {
      if (arity_ != inputs.size()) refuse("takes ", arity_, " inputs, not ", inputs.size());
      const Dims shape = common_shape(op_.name(), inputs, site_);
      for (Value& x : inputs) x = broadcast(x, shape, site_);
    }
    const Traits traits = op_.traits();
    const Types types = result_types(inputs, traits);
    std::size_t next = types.size() - traits.updates.size();
    if (types.empty() && !traits.side_effect) refuse("it has no result and no side effect");

    Values results = data_of(graph).add(op_, inputs, types, site_);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (traits.updates.contains(i)) overwrite(inputs[i], std::exchange(results[next++], inputs[i]), site_);
    }
    return results;
  }

 private:
  template <Printable... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(op_.name(), " at ", site_, ": ", cat(parts...));
  }

  [[nodiscard]] Types result_types(const Values& inputs, const Traits& traits) const {
    Types given;
    for (const Value& x : inputs) given.push_back(x.type());
    const bool like_input = !given.empty() && traits.updates.empty() && !traits.side_effect;
    Types types = results_ != nullptr ? results_(op_, given) : like_input ? Types{given[0]} : Types{};
    if (arity_ != 0 && (types.size() != 1 || types[0].shape != given[0].shape)) {
      refuse("a scalar formula cannot turn ", given[0], " into ", join(types));
    }
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (traits.frees.contains(i) && traits.updates.contains(i)) refuse("it cannot both update and free input ", i);
      if (traits.updates.contains(i)) types.push_back(given[i]);
    }
    if (any_from(traits.updates, given.size()) || any_from(traits.frees, given.size()) ||
        any_from(traits.keeps_inputs, given.size()) || any_from(traits.keeps_results, types.size()) ||
        any_from(traits.host_results, types.size())) {
      refuse("its traits name an operand that it does not have");
    }
    return types;
  }

  Op op_;
  Site site_;
  std::size_t arity_;
  Types (*results_)(const Op&, const Types&) = nullptr;
};

}  // namespace detail

/// Adds a node for an op of your own, with any number of inputs and results.
inline Values apply(Graph& graph, const detail::LocatedOp& op, const Values& inputs = {}) { return op(graph, inputs); }

/// Gives the op's first result, or x if it has none. The result is like x, unless the op has a `result` function; name
/// the handle's type then, as in `apply<Tensor<float, Shape<4>>>(op, x)`.
template <class Result = void, TensorLike X, TensorLike... Rest>
  requires(std::is_void_v<Result> || TensorLike<Result>)
auto apply(const detail::LocatedOp& op, const X& x, const Rest&... rest) {
  const Values results = op(x.graph(), {Value(x), Value(rest)...});
  return std::conditional_t<std::is_void_v<Result>, detail::Like<X>, Result>(results.empty() ? Value(x) : results[0]);
}

}  // namespace tsched

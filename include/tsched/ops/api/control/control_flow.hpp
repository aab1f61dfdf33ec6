#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tsched/ops/api/control/nested.hpp"

namespace tsched {

/// In place of tensors to scan over: so many steps, which may be none. The body then takes only the carries.
template <std::int64_t Count>
struct Steps {
  static_assert(Count >= 0, "scan: the number of steps cannot be negative");
};

struct ScanOptions {
  /// From the last slice to the first. Stacked results lie in the order of the slices either way.
  bool reverse = false;
  /// Gives every step its own nodes in the CUDA graph. That is faster for small bodies, and the graph grows.
  bool unroll = false;
  /// Keeps the carries of every so many steps for backward, and runs the rest again. 0 leaves it to the budget.
  std::int64_t keep_every = 0;
};

struct WhileOptions {
  /// Needed for a gradient. A loop that would go on past it stops, and the next read is an error.
  std::optional<std::int64_t> max_iterations{};
};

namespace detail {

[[nodiscard]] TSCHED_API Values add_scan(const Values& carries, const Values& sliced, Extent length,
                                         const FlatBody& step, const ScanOptions& options, Site site);

/// A tensor, or a tuple of these.
template <class T>
inline constexpr bool is_pack = TensorLike<T>;
template <class... T>
inline constexpr bool is_pack<std::tuple<T...>> = std::conjunction_v<std::bool_constant<is_pack<T>>...>;
template <class T>
concept Pack = is_pack<T>;

template <Pack X>
void flatten_into(Values& list, const X& x) {
  if constexpr (TensorLike<X>) {
    list.push_back(x);
  } else {
    std::apply([&](const auto&... parts) { (flatten_into(list, parts), ...); }, x);
  }
}

template <Pack... X>
[[nodiscard]] Values flatten(const X&... packs) {
  Values list;
  (flatten_into(list, packs), ...);
  return list;
}

/// Hands out values as the tensors of packs.
class Unflatten {
 public:
  explicit Unflatten(Values list) : list_(std::move(list)) {}

  template <Pack X>
  X take() {
    return take(std::type_identity<X>{});
  }

 private:
  template <TensorLike X>
  X take(std::type_identity<X> /*wanted*/) {
    return X(list_.at(next_++));
  }

  template <Pack... X>
  std::tuple<X...> take(std::type_identity<std::tuple<X...>> /*wanted*/) {
    return std::tuple<X...>{take<X>()...};
  }

  Values list_;
  std::size_t next_ = 0;
};

/// A pack with `Change::Of` applied to each tensor's shape.
template <class Change, class X>
struct Reshaped {
  using type = Value;
};
template <class Change, TypedTensor X>
struct Reshaped<Change, X> {
  using type = Tensor<typename X::element_type, typename Change::template Of<typename X::shape_type>::type>;
};
template <class Change, class... X>
struct Reshaped<Change, std::tuple<X...>> {
  using type = std::tuple<typename Reshaped<Change, X>::type...>;
};

struct AsItIs {
  template <StaticShape S>
  using Of = std::type_identity<S>;
};

template <class Length>
struct OneSlice {
  template <StaticShape S>
  struct Of {
    static_assert(S::rank > 0, "scan: a tensor to scan over needs a first axis");
    static_assert(std::is_void_v<Length> ||
                      same_extent<At<S, 0>, std::conditional_t<std::is_void_v<Length>, At<S, 0>, Length>>,
                  "scan: the tensors to scan over differ in length");
    using type = WithoutAxes<S, 0>;
  };
};

template <class Length>
struct AllSlices {
  template <StaticShape S>
  struct Of;
  template <StaticExtent... E>
  struct Of<Extents<E...>> {
    using type = Extents<Length, E...>;
  };
};

/// The length of the axis to scan over, or void if the tensors are untyped Values.
template <class X>
struct LengthOf {
  using type = void;
};
template <TypedTensor X>
struct LengthOf<X> {
  using type = At<typename X::shape_type, 0>;
};
template <class X, class... Rest>
struct LengthOf<std::tuple<X, Rest...>> : LengthOf<X> {};

template <Pack X>
using Plainly = typename Reshaped<AsItIs, X>::type;

/// A body gives its carries alone, or a pair of them and what to stack.
template <class Result>
struct StepResult {
  using Carries = Result;
  using Stacked = std::tuple<>;
  static Values flat(const Result& result) { return flatten(result); }
};
template <class First, class Second>
struct StepResult<std::pair<First, Second>> {
  using Carries = First;
  using Stacked = Second;
  static Values flat(const std::pair<First, Second>& result) { return flatten(result.first, result.second); }
};

template <class Length, Pack Carries, class... Slices, std::invocable<Carries, Slices...> Step>
auto typed_scan(const Carries& first, const Values& sliced, Extent length, const Step& step, const ScanOptions& options,
                Site site) {
  using Result = StepResult<std::invoke_result_t<Step, Carries, Slices...>>;
  static_assert(std::is_convertible_v<typename Result::Carries, Carries>,
                "scan: the body must give carries of the types and shapes that it took");
  const auto flat_step = [&](const Values& arguments) {
    Unflatten from(arguments);
    return Result::flat(std::apply(step, std::tuple<Carries, Slices...>{from.take<Carries>(), from.take<Slices>()...}));
  };
  Unflatten results(add_scan(flatten(first), sliced, length, flat_step, options, site));
  if constexpr (std::same_as<typename Result::Stacked, std::tuple<>>) {
    return results.take<Carries>();
  } else {
    using Stacks = typename Reshaped<AllSlices<Length>, typename Result::Stacked>::type;
    return std::pair<Carries, Stacks>{results.take<Carries>(), results.take<Stacks>()};
  }
}

}  // namespace detail

/// Runs `step(carries, slices)` for each slice along the first axis of `xs`. Carries and `xs` are tensors or tuples.
/// If `step` gives a pair of the next carries and results, `scan` gives the last carries and those results stacked.
/// If it gives the carries alone, so does `scan`.
template <detail::Pack Carries, detail::Pack Xs, std::copy_constructible Step>
auto scan(const Carries& first, const Xs& xs, const Step& step, const ScanOptions& options = {},
          Site site = Site::current()) {
  using Length = typename detail::LengthOf<Xs>::type;
  using Slices = typename detail::Reshaped<detail::OneSlice<Length>, Xs>::type;
  const Values sliced = detail::flatten(xs);
  return detail::typed_scan<Length, detail::Plainly<Carries>, Slices>(first, sliced, detail::scan_length(sliced, site),
                                                                      step, options, site);
}

template <detail::Pack Carries, std::int64_t Count, std::copy_constructible Step>
auto scan(const Carries& first, Steps<Count> /*steps*/, const Step& step, const ScanOptions& options = {},
          Site site = Site::current()) {
  return detail::typed_scan<detail::FixedOrOne<Count>, detail::Plainly<Carries>>(first, {}, Count, step, options, site);
}

/// For a number of steps that is known only at run time, or has a name. What it stacks must be Values.
template <detail::Pack Carries, std::copy_constructible Step>
auto scan(const Carries& first, Extent steps, const Step& step, const ScanOptions& options = {},
          Site site = Site::current()) {
  return detail::typed_scan<void, detail::Plainly<Carries>>(first, {}, steps, step, options, site);
}

/// While `test(carries)`, a bool scalar, holds, the carries become `step(carries)`. It gives the last ones.
template <detail::Pack Carries, std::invocable<detail::Plainly<Carries>> Test,
          std::invocable<detail::Plainly<Carries>> Step>
detail::Plainly<Carries> while_loop(const Carries& first, const Test& test, const Step& step,
                                    const WhileOptions& options = {}, Site site = Site::current()) {
  using Own = detail::Plainly<Carries>;
  static_assert(std::is_convertible_v<std::invoke_result_t<Step, Own>, Own>,
                "while_loop: the body must give carries of the types and shapes that it took");
  const auto flat_test = [&](const Values& now) -> Value { return test(detail::Unflatten(now).take<Own>()); };
  const auto flat_step = [&](const Values& now) { return detail::flatten(step(detail::Unflatten(now).take<Own>())); };
  return detail::Unflatten(
             detail::add_while(detail::flatten(first), flat_test, flat_step, options.max_iterations, site))
      .template take<Own>();
}

/// `then()` if the bool scalar holds, and `otherwise()` if not. Only that side runs.
template <TensorLike Flag, std::invocable Then, std::invocable Otherwise>
auto cond(const Flag& flag, const Then& then, const Otherwise& otherwise, Site site = Site::current()) {
  using Result = detail::Plainly<std::invoke_result_t<Then>>;
  static_assert(std::is_convertible_v<std::invoke_result_t<Otherwise>, Result>,
                "cond: both sides must give the same types and shapes");
  return detail::Unflatten(
             detail::add_branch(
                 flag, {[&] { return detail::flatten(then()); }, [&] { return detail::flatten(otherwise()); }}, site))
      .template take<Result>();
}

/// `then()` gives nothing. Its side effects and assignments happen only if the bool scalar holds.
template <TensorLike Flag, std::invocable Then>
  requires std::is_void_v<std::invoke_result_t<Then>>
void cond(const Flag& flag, const Then& then, Site site = Site::current()) {
  const auto side = [&] {
    then();
    return Values{};
  };
  static_cast<void>(detail::add_branch(flag, {side, [] { return Values{}; }}, site));
}

}  // namespace tsched

#pragma once

// Losses, as PyTorch defines them. Each is computed in f32, or in f64 for an input of f64, and has that type. Its other
// tensors may be of any real type, and must broadcast to the input's shape.

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "tsched/graph/api.hpp"

namespace tsched {

/// What becomes of the losses of single elements, or of cross-entropy's rows.
enum class Reduce : std::uint8_t {
  mean,
  sum,
  none,
  batch_mean,  ///< their sum over the extent of the first axis
};

struct CrossEntropyOptions {
  /// Rows with this label add nothing to the loss, and do not count in the mean.
  std::optional<std::int64_t> ignore_index{};
  /// One for each class. In the mean, a row counts by its label's.
  Value weight{};
  /// The share of each target that is spread evenly over the classes.
  double label_smoothing = 0;
};

struct BinaryCrossEntropyOptions {
  /// A factor on each element's loss. The mean still divides by the number of elements.
  Value weight{};
  /// A factor on the term of the positive class.
  Value pos_weight{};
};

struct HuberOptions {
  /// The error from which on the loss is linear.
  double delta = 1;
};

struct KlOptions {
  /// The target holds logarithms too.
  bool log_target = false;
};

/// Of [..., classes] logits, for [...] integer labels or for probabilities of the logits' shape. A label that is no
/// class, and is not ignored, is an error at the next read.
TSCHED_API Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options = {},
                               Reduce reduce = Reduce::mean, Site site = Site::current());

TSCHED_API Value binary_cross_entropy_with_logits(Value logits, Value target,
                                                  const BinaryCrossEntropyOptions& options = {},
                                                  Reduce reduce = Reduce::mean, Site site = Site::current());

TSCHED_API Value mse_loss(Value x, Value target, Reduce reduce = Reduce::mean, Site site = Site::current());

TSCHED_API Value huber_loss(Value x, Value target, const HuberOptions& options = {}, Reduce reduce = Reduce::mean,
                            Site site = Site::current());

/// x holds logarithms of probabilities. The divergence of a batch of distributions is `Reduce::batch_mean`.
TSCHED_API Value kl_div(Value x, Value target, const KlOptions& options = {}, Reduce reduce = Reduce::mean,
                        Site site = Site::current());

namespace detail {

template <Reduce How, Element T, StaticShape Terms>
using LossTensor = Tensor<std::conditional_t<std::same_as<T, double>, double, float>,
                          std::conditional_t<How == Reduce::none, Terms, Shape<>>>;

template <Reduce How, class X, class Target>
struct ElementLoss {
  using type = Value;
};
template <Reduce How, TypedTensor X, TypedTensor Target>
struct ElementLoss<How, X, Target> {
  static_assert(RealOrErased<X> && RealOrErased<Target>, "a loss needs a real input and a real target; cast them");
  static_assert(broadcasts_to<typename Target::shape_type, typename X::shape_type>,
                "a loss needs a target that broadcasts to its input's shape");
  using type = LossTensor<How, typename X::element_type, typename X::shape_type>;
};

template <Reduce How, class Logits, class Labels>
struct RowLoss {
  using type = Value;
};
template <Reduce How, TypedTensor Logits, TypedTensor Labels>
struct RowLoss<How, Logits, Labels> {
  using S = typename Logits::shape_type;
  using L = typename Labels::shape_type;
  static constexpr bool are_integers = Integer<typename Labels::element_type>;
  static_assert(RealOrErased<Logits> && (are_integers || (RealOrErased<Labels> && same_shape<S, L>)),
                "cross_entropy: the logits must be real, and the labels integers or probabilities of their shape");
  static_assert(!are_integers || (S::rank == L::rank + 1 && same_shape<WithoutAxes<S, -1>, L>),
                "cross_entropy: there must be one label for each row of logits");
  using type = LossTensor<How, typename Logits::element_type, WithoutAxes<S, -1>>;
};

}  // namespace detail

template <Reduce How = Reduce::mean, TensorLike Logits, TensorLike Labels>
auto cross_entropy(const Logits& logits, const Labels& labels, const CrossEntropyOptions& options = {},
                   Site site = Site::current()) {
  return typename detail::RowLoss<How, Logits, Labels>::type(cross_entropy(logits, labels, options, How, site));
}

template <Reduce How = Reduce::mean, TensorLike X, TensorLike Target>
auto binary_cross_entropy_with_logits(const X& logits, const Target& target,
                                      const BinaryCrossEntropyOptions& options = {}, Site site = Site::current()) {
  return typename detail::ElementLoss<How, X, Target>::type(
      binary_cross_entropy_with_logits(logits, target, options, How, site));
}

template <Reduce How = Reduce::mean, TensorLike X, TensorLike Target>
auto mse_loss(const X& x, const Target& target, Site site = Site::current()) {
  return typename detail::ElementLoss<How, X, Target>::type(mse_loss(x, target, How, site));
}

template <Reduce How = Reduce::mean, TensorLike X, TensorLike Target>
auto huber_loss(const X& x, const Target& target, const HuberOptions& options = {}, Site site = Site::current()) {
  return typename detail::ElementLoss<How, X, Target>::type(huber_loss(x, target, options, How, site));
}

template <Reduce How = Reduce::mean, TensorLike X, TensorLike Target>
auto kl_div(const X& x, const Target& target, const KlOptions& options = {}, Site site = Site::current()) {
  return typename detail::ElementLoss<How, X, Target>::type(kl_div(x, target, options, How, site));
}

}  // namespace tsched

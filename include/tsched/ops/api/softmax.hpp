#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tsched/graph/api.hpp"

namespace tsched {

struct CrossEntropyOptions {
  /// Rows with this label add nothing to the loss, and do not count in the mean.
  std::optional<std::int64_t> ignore_index{};
};

namespace op {

struct Softmax {
  static constexpr std::string_view name = "softmax";
  int axis = 0;

  bool operator==(const Softmax&) const = default;
  [[nodiscard]] TSCHED_API Values decompose(const Call& call) const;
  [[nodiscard]] TSCHED_API Values gradient(const Backward& b) const;
};

struct LogSoftmax {
  static constexpr std::string_view name = "log_softmax";
  int axis = 0;

  bool operator==(const LogSoftmax&) const = default;
  [[nodiscard]] TSCHED_API Values decompose(const Call& call) const;
  [[nodiscard]] TSCHED_API Values gradient(const Backward& b) const;
};

}  // namespace op

TSCHED_API Value softmax(Value x, int axis, Site site = Site::current());

TSCHED_API Value log_softmax(Value x, int axis, Site site = Site::current());

/// The mean f32 loss of [..., classes] logits for [...] integer labels. A label that is no class, and is not ignored,
/// is an error at the next read.
TSCHED_API Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options = {},
                               Site site = Site::current());

template <int Axis = -1, Element T, StaticShape S>
Tensor<T, S> softmax(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(Real<T> && detail::distinct_axes<S::rank, Axis>,
                "softmax: the tensor must be real, and have that axis");
  return Tensor<T, S>(softmax(Value(x), Axis, site));
}

template <int Axis = -1, Element T, StaticShape S>
Tensor<T, S> log_softmax(const Tensor<T, S>& x, Site site = Site::current()) {
  static_assert(Real<T> && detail::distinct_axes<S::rank, Axis>,
                "log_softmax: the tensor must be real, and have that axis");
  return Tensor<T, S>(log_softmax(Value(x), Axis, site));
}

template <Element T, StaticShape S, Element I, StaticShape L>
Tensor<float, Shape<>> cross_entropy(const Tensor<T, S>& logits, const Tensor<I, L>& labels,
                                     const CrossEntropyOptions& options = {}, Site site = Site::current()) {
  static_assert(Real<T> && Integer<I>, "cross_entropy: the logits must be real, and the labels integers");
  static_assert(S::rank == L::rank + 1 && detail::same_shape<detail::WithoutAxes<S, -1>, L>,
                "cross_entropy: there must be one label for each row of logits");
  return Tensor<float, Shape<>>(cross_entropy(Value(logits), Value(labels), options, site));
}

}  // namespace tsched

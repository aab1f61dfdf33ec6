#pragma once

#include <string_view>

#include "tsched/graph/api.hpp"

namespace tsched {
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

}  // namespace tsched

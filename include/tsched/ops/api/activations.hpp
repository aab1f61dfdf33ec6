#pragma once

#include "tsched/ops/api/arithmetic.hpp"

namespace tsched {

TSCHED_API Value relu(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> relu(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(relu(Value(x), site));
}

TSCHED_API Value relu6(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> relu6(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(relu6(Value(x), site));
}

TSCHED_API Value leaky_relu(Value x, double slope = 0.01, Site site = Site::current());
template <TensorLike X>
detail::Like<X> leaky_relu(const X& x, double slope = 0.01, Site site = Site::current()) {
  return detail::real_like<X>(leaky_relu(Value(x), slope, site));
}

TSCHED_API Value sigmoid(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> sigmoid(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(sigmoid(Value(x), site));
}

TSCHED_API Value tanh(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> tanh(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(tanh(Value(x), site));
}

TSCHED_API Value silu(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> silu(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(silu(Value(x), site));
}

struct SoftplusOptions {
  double beta = 1;
  /// Where `beta * x` is above it, the result is x.
  double threshold = 20;

  bool operator==(const SoftplusOptions&) const = default;
};

/// log(1 + exp(beta x)) / beta.
TSCHED_API Value softplus(Value x, const SoftplusOptions& options = {}, Site site = Site::current());
template <TensorLike X>
detail::Like<X> softplus(const X& x, const SoftplusOptions& options = {}, Site site = Site::current()) {
  return detail::real_like<X>(softplus(Value(x), options, site));
}

/// The exact form, with the error function.
TSCHED_API Value gelu(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> gelu(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(gelu(Value(x), site));
}

/// The approximation that GPT-2 uses: PyTorch's `approximate="tanh"`.
TSCHED_API Value gelu_tanh(Value x, Site site = Site::current());
template <TensorLike X>
detail::Like<X> gelu_tanh(const X& x, Site site = Site::current()) {
  return detail::real_like<X>(gelu_tanh(Value(x), site));
}

}  // namespace tsched

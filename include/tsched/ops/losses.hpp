#pragma once

// Every mean here is a `mean`, or a sum over a sum, so that BatchMeans can weigh the parts of a batch.

#include <algorithm>
#include <string_view>

#include "tsched/ops/activations.hpp"
#include "tsched/ops/api/losses.hpp"
#include "tsched/ops/api/sum.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched::detail {

/// Of an error. Written with `where`, its gradient would be NaN at infinity.
struct Huber {
  static constexpr std::string_view name = "huber_loss";
  double delta = 1;

  bool operator==(const Huber&) const = default;
  Scalar operator()(Scalar x) const { return where(abs(x) < delta, 0.5 * x * x, delta * (abs(x) - 0.5 * delta)); }
  [[nodiscard]] Values gradient(const Backward& b) const {
    return {b.grad() * where(b.input() < -delta, -delta, where(b.input() > delta, delta, b.input()))};
  }
};

/// (logit, target, the positive class's weight). Its own gradient keeps the digits of a confident negative.
struct BinaryCrossEntropy {
  static constexpr std::string_view name = "binary_cross_entropy_with_logits";

  Scalar operator()(Scalar x, Scalar target, Scalar positive) const {
    return (1 - target) * x + ((positive - 1) * target + 1) * softplus(-x);
  }
  static Values gradient(const Backward& b) {
    const Value x = b.input(0);
    const Value target = b.input(1);
    const Value positive = b.input(2);
    const Value surprise = softplus(-x);
    return {b.grad() * (((positive - 1) * target + 1) * sigmoid(x) - positive * target),
            b.grad() * ((positive - 1) * surprise - x), b.grad() * target * surprise};
  }
};

/// What the losses share. While it lives, new nodes count as the loss's own.
class LossBuilder {
 public:
  LossBuilder(std::string_view name, Value input, Site site)
      : name_(name),
        input_(require_real(name, input, site)),
        site_(site),
        inheriting_(data_of(input.graph()), origin(data_of(input.graph()))) {}

  template <Printable... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    reject(name_, input_, site_, parts...);
  }

  /// A target or a weight, in the type that the loss is computed in. It may not add to the input's shape, as a
  /// target of [n] would to an input of [n, 1].
  [[nodiscard]] Value operand(std::string_view what, Value x) const {
    const Dims from = x.shape();
    const Dims to = input_.shape();
    const auto stretches = [](Extent a, Extent b) { return a == 1 || a == b; };
    if (!is_real(x.dtype())) refuse("the ", what, " ", x.type(), " is not real; cast it");
    if (from.size() > to.size() || !std::equal(from.rbegin(), from.rend(), to.rbegin(), stretches))
      refuse("the ", what, " ", x.type(), " does not broadcast to the input ", input_.type());
    return cast(x, real_type(input_.dtype()));
  }

 private:
  [[nodiscard]] Origin origin(const GraphData& data) const {
    return data.inherited.value_or(Origin{.site = site_, .op = name_, .region = data.open_region});
  }

  std::string_view name_;
  Value input_;
  Site site_;
  Inheriting inheriting_;
};

[[nodiscard]] inline Value reduced_loss(Value losses, Reduce how) {
  if (how == Reduce::none) return losses;
  if (how == Reduce::sum) return sum(losses, {});
  if (how == Reduce::mean || losses.rank() < 2) return mean(losses, {});
  Axes within = first_axes(losses.rank());
  within.erase(within.begin());
  return mean(sum(losses, within), {});
}

}  // namespace tsched::detail

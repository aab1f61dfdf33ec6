#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <typeindex>
#include <vector>

#include "tsched/nn/optimizers.hpp"
#include "tsched/nn/schedules.hpp"

namespace tsched {

/// Keeps fp16 gradients in range. An update whose gradients are not finite is skipped, and the scale is halved.
struct LossScaling {
  double initial = 65536;
  /// The scale doubles after this many updates in a row.
  int growth_interval = 2000;
};

struct TrainingOptions {
  /// One update for this many runs, by the gradient of all their data as one batch.
  int accumulate = 1;
  /// Scales the gradients down so that their joint norm is at most this.
  std::optional<double> clip_norm{};
  RateSchedule schedule{};
  /// Parameters that are not trained: each entry is a whole name, or its start up to a dot, such as "layer1".
  std::vector<std::string> frozen{};
  std::optional<LossScaling> loss_scaling{};
  /// Optimizers of one name on one state are one optimizer, with one rate and step count.
  std::string name{};
};

/// An optimizer's own state. `program.set(training.rate, 0.01F)` changes the rate with no new compilation.
struct Training {
  Variable<float, Shape<>> rate;
  /// Updates made so far.
  Variable<std::int64_t, Shape<>> steps;
};

namespace detail {

/// An optimizer's `next`.
using UpdateRule = std::function<Value(const Trained&, Value rate, Value step)>;

TSCHED_API Training add_training(Value loss, std::type_index method, double rate, const UpdateRule& next,
                                 const TrainingOptions& options, Site site);

}  // namespace detail

/// Makes each run of the graph one update of every parameter that the loss depends on.
template <TensorLike Loss, Optimizer Method>
Training minimize(const Loss& loss, const Method& method, const TrainingOptions& options = {},
                  Site site = Site::current()) {
  if constexpr (TypedTensor<Loss>) static_assert(Loss::shape_type::rank == 0, "minimize: the loss must be a scalar");
  const auto next = [&](const Trained& p, Value rate, Value step) { return method.next(p, rate, step); };
  return detail::add_training(loss, typeid(Method), method.rate, next, options, site);
}

}  // namespace tsched

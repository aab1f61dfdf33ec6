#pragma once

#include <concepts>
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

/// Settings for some parameters. Each setting of a parameter comes from the first group that matches it and gives
/// that setting, or else from the optimizer.
struct ParameterGroup {
  /// Patterns, as in `TrainingOptions::frozen`.
  std::vector<std::string> match{};
  std::optional<double> rate{};
  std::optional<double> weight_decay{};
};

struct TrainingOptions {
  /// One update for this many runs, by the gradient of all their data as one batch.
  int accumulate = 1;
  /// Scales the gradients down so that their joint norm is at most this.
  std::optional<double> clip_norm{};
  RateSchedule schedule{};
  /// Parameters that are not trained: each pattern is a whole name, or its start up to a dot, such as "layer1".
  /// A `*` stands for anything, as in "*.bias". A pattern that matches no parameter is an error.
  std::vector<std::string> frozen{};
  std::optional<LossScaling> loss_scaling{};
  /// Optimizers of one name on one state are one optimizer, with one rate and step count.
  std::string name{};
  /// Patterns. If there are any, all other parameters are frozen.
  std::vector<std::string> only{};
  std::vector<ParameterGroup> groups{};
  /// Keeps an exponential moving average of each trained parameter, which keeps this share of itself at each update.
  std::optional<double> ema_decay{};
};

/// An optimizer's own state. `program.set(training.rate, 0.01F)` changes the rate with no new compilation.
struct Training {
  Variable<float, Shape<>> rate;
  /// Updates made so far.
  Variable<std::int64_t, Shape<>> steps;
  /// `rate` times the schedule's factor: that of this run's update, or of the next if this run only accumulates.
  Tensor<float, Shape<>> scheduled_rate;
  /// The joint norm of the gradients before clipping. It is computed only if something reads it, such as an output.
  Tensor<float, Shape<>> gradient_norm;

  struct Group {
    Variable<float, Shape<>> rate;
    Tensor<float, Shape<>> scheduled_rate;
  };
  /// One for each of `TrainingOptions::groups`. A group with no rate of its own has the two above.
  std::vector<Group> groups;
};

namespace detail {

/// An optimizer's `next`, with a group's weight decay if it has one.
using UpdateRule = std::function<Value(const Trained&, Value rate, Value step, std::optional<double> weight_decay)>;

/// It refers to both arguments.
template <Optimizer Method>
[[nodiscard]] UpdateRule update_rule(const Method& method, const Site& site) {
  return [&](const Trained& p, Value rate, Value step, std::optional<double> weight_decay) -> Value {
    if (!weight_decay) return method.next(p, rate, step);
    if constexpr (std::copy_constructible<Method> && requires(Method changed) { changed.weight_decay = 0.0; }) {
      Method changed = method;
      changed.weight_decay = *weight_decay;
      return changed.next(p, rate, step);
    } else {
      fail("minimize at ", site, ": a group gives '", p.name,
           "' a weight decay, but the optimizer has no `weight_decay`");
    }
  };
}

TSCHED_API Training add_training(Value loss, std::type_index method, double rate, const UpdateRule& next,
                                 const TrainingOptions& options, Site site);

}  // namespace detail

/// Makes each run of the graph one update of every parameter that the loss depends on.
template <TensorLike Loss, Optimizer Method>
Training minimize(const Loss& loss, const Method& method, const TrainingOptions& options = {},
                  Site site = Site::current()) {
  if constexpr (TypedTensor<Loss>) static_assert(Loss::shape_type::rank == 0, "minimize: the loss must be a scalar");
  return detail::add_training(loss, typeid(Method), method.rate, detail::update_rule(method, site), options, site);
}

}  // namespace tsched

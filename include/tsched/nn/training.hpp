#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "tsched/nn/optimizers.hpp"
#include "tsched/nn/schedules.hpp"
#include "tsched/ops/ranks.hpp"
#include "tsched/ops/reach.hpp"

namespace tsched {

/// Keeps fp16 gradients in range. An update whose gradients are not finite is skipped, and the scale is halved.
struct LossScaling {
  double initial = 65536;
  /// The scale doubles after this many updates in a row.
  int growth_interval = 2000;
};

struct TrainingOptions {
  /// One update for this many runs, by the mean of their gradients.
  int accumulate = 1;
  /// Scales the gradients down so that their joint norm is at most this.
  std::optional<double> clip_norm{};
  RateSchedule schedule{};
  /// Parameters that are not trained: each entry is a whole name, or its start up to a dot, such as "layer1".
  std::vector<std::string> frozen{};
  std::optional<LossScaling> loss_scaling{};
  /// Optimizers on one state share their rate and step count, unless their names differ.
  std::string name{};
};

/// An optimizer's own state. `program.set(training.rate, 0.01F)` changes the rate with no new compilation.
struct Training {
  Variable<float, Shape<>> rate;
  /// Updates made so far.
  Variable<std::int64_t, Shape<>> steps;
};

namespace detail {

/// The parameters that a gradient of the loss can reach.
[[nodiscard]] inline Values parameters_of(Value loss) {
  GraphData& data = data_of(loss.graph());
  loss = data.latest(loss.id());
  std::vector<bool> reached(data.entries.size());
  reached[loss.id()] = true;
  spread_gradient(data, reached);
  Values parameters;
  for (std::size_t i = data.nodes.size(); i-- > 0;) {
    const Node& node = data.nodes[i];
    const auto* state = node.op.as<ReadState>();
    if (state != nullptr && state->role == Role::parameter && reached[node.results[0]])
      parameters.push_back(data.value(node.results[0]));
  }
  return parameters;
}

/// Adds all of an update but the optimizer's own formula.
class Trainer {
 public:
  using Next = std::function<Value(const Trained&, Value rate, Value step)>;

  Trainer(Value loss, const TrainingOptions& options, Site site)
      : data_(&data_of(loss.graph())),
        inheriting_(*data_, {.site = site, .op = "minimize"}),
        loss_(loss),
        options_(&options) {
    if (options.accumulate < 1) refuse("cannot accumulate over ", options.accumulate, " runs");
    if (!(options.clip_norm.value_or(1) > 0)) refuse("the norm to clip to must be positive, not ", *options.clip_norm);
    if (options.loss_scaling && !(options.loss_scaling->initial > 0 && options.loss_scaling->growth_interval > 0)) {
      refuse("the loss scale and its growth interval must be positive");
    }
    if (options.name.find('.') != std::string::npos) refuse("the name '", options.name, "' has a dot");
    choose_parameters();
  }

  Training run(double first_rate, const Next& next) {
    const Value rate = counter("rate", DType::f32, first_rate);
    const Value steps = counter("steps", DType::i64, 0);
    const Value scale =
        options_->loss_scaling ? counter("loss_scale", DType::f32, options_->loss_scaling->initial) : Value{};
    if (scale) loss_ = widen(loss_) * scale;
    for (Trained& p : trained_)
      p.grad = scale ? widen(gradient(loss_, p.variable)) / scale : widen(gradient(loss_, p.variable));
    if (options_->accumulate > 1) accumulate();
    if (scale) skip_overflow(scale);
    if (options_->clip_norm) clip(*options_->clip_norm);

    assign(steps, steps + (updates_ ? cast(updates_, DType::i64) : one_per_backward()));
    const Value now = options_->schedule ? rate * checked_factor(options_->schedule(widen(steps))) : rate;
    const Value step = widen(steps + 1);
    for (Trained& p : trained_) {
      p.updates = updates_;
      p.set(p.variable, cast(next(p, now, step), p.variable.dtype()));
    }
    return {Internal::make<decltype(Training::rate)>(rate, key("rate")),
            Internal::make<decltype(Training::steps)>(steps, key("steps"))};
  }

 private:
  template <Printable... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    reject("minimize", loss_, {}, parts...);
  }

  [[nodiscard]] std::string key(const char* name) const {
    return cat("optimizer.", options_->name, options_->name.empty() ? "" : "_", name);
  }

  Value counter(const char* name, DType type, double initial) const {
    return data_->state(key(name), {type}, Role::progress, {initial}, {});
  }

  [[nodiscard]] Value checked_factor(Value factor) const {
    if (factor.type() != TensorType{DType::f32}) refuse("the schedule gives ", factor.type(), ", not an f32 scalar");
    return factor;
  }

  /// In a split step, a forward alone must not count.
  [[nodiscard]] Value one_per_backward() const {
    const bool is_split =
        std::ranges::any_of(data_->nodes, [](const Node& node) { return node.op.as<OutsideLoss>() != nullptr; });
    return is_split ? cast(gradient(loss_, loss_), DType::i64) : emit(loss_.graph(), Fill{1}, {DType::i64});
  }

  void choose_parameters() {
    for (const Value& parameter : parameters_of(loss_)) {
      trained_.push_back({producer_of(parameter).op.as<ReadState>()->key, parameter, widen(parameter), {}});
    }
    const auto is_under = [](const Trained& p, const std::string& entry) {
      return p.name == entry || p.name.starts_with(entry.ends_with('.') ? entry : entry + ".");
    };
    for (const std::string& entry : options_->frozen) {
      if (std::ranges::none_of(trained_, [&](const Trained& p) { return is_under(p, entry); })) {
        refuse("the loss depends on no parameter '", entry, "' to freeze");
      }
    }
    for (const std::string& entry : options_->frozen)
      std::erase_if(trained_, [&](const Trained& p) { return is_under(p, entry); });
    if (trained_.empty())
      refuse("the loss depends on no parameter", options_->frozen.empty() ? "" : " that is not frozen");
  }

  void accumulate() {
    const Value before = counter("accumulated", DType::i64, 0);
    const Value count = before + one_per_backward();
    updates_ = count >= options_->accumulate;
    assign(before, where(updates_, 0, count));
    const Value share = 1 / widen(count);  // a checkpoint may come from a program that accumulates over more runs
    for (Trained& p : trained_) {
      const Value sum = p.slot("gradient");
      p.grad = sum + p.grad;
      assign(sum, where(updates_, 0, p.grad));
      p.grad = map(Accumulated{{options_->accumulate, key("accumulated")}}, p.grad) * share;
    }
  }

  [[nodiscard]] Value squared_norm() const {
    Value total;
    for (const Trained& p : trained_) total = total ? total + sum(p.grad * p.grad, {}) : sum(p.grad * p.grad, {});
    return total;
  }

  void skip_overflow(Value scale) {
    const Value streak = counter("updates_at_scale", DType::i64, 0);
    const Value finite = squared_norm() < std::numeric_limits<double>::infinity();
    const Value grows = streak + 1 >= options_->loss_scaling->growth_interval;
    const Value next_scale =
        where(finite, where(grows, minimum(scale * 2, 0x1p100), scale), maximum(scale * 0.5, 0x1p-100));
    const Value next_streak = where(finite, where(grows, 0, streak + 1), 0);
    assign(scale, updates_ ? where(updates_, next_scale, scale) : next_scale);
    assign(streak, updates_ ? where(updates_, next_streak, streak) : next_streak);
    updates_ = updates_ ? where(updates_, finite, updates_) : finite;
  }

  void clip(double most) {
    const Value factor = minimum(most / (sqrt(squared_norm()) + 1e-6), 1);
    for (Trained& p : trained_) p.grad = p.grad * factor;
  }

  GraphData* data_;
  Inheriting inheriting_;
  Value loss_;
  const TrainingOptions* options_;
  std::vector<Trained> trained_;
  /// Whether this run updates, or empty if all do.
  Value updates_;
};

}  // namespace detail

/// Makes each run of the graph one update of every parameter that the loss depends on.
template <TensorLike Loss, Optimizer Method>
Training minimize(const Loss& loss, const Method& method, const TrainingOptions& options = {},
                  Site site = Site::current()) {
  if constexpr (TypedTensor<Loss>) static_assert(Loss::shape_type::rank == 0, "minimize: the loss must be a scalar");
  return detail::Trainer(loss, options, site).run(method.rate, [&](const Trained& p, Value rate, Value step) {
    return method.next(p, rate, step);
  });
}

}  // namespace tsched

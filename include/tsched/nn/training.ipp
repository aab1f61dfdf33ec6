#pragma once

#include <algorithm>
#include <concepts>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "tsched/core/hash.hpp"
#include "tsched/graph/recipe.hpp"
#include "tsched/nn/selection.hpp"
#include "tsched/nn/training.hpp"
#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/math.hpp"
#include "tsched/ops/batch_means.hpp"
#include "tsched/ops/ranks.hpp"

namespace tsched::detail {

/// Builds an update around the optimizer's formula: gradients, accumulation, loss scaling, clipping and the schedule.
class Trainer {
 public:
  Trainer(Value loss, const TrainingOptions& options, Site site)
      : data_(&data_of(loss.graph())),
        inheriting_(*data_, {.site = site, .op = "minimize"}),
        loss_(data_->latest(loss.id())),
        options_(&options),
        site_(site) {
    if (loss.rank() != 0 || !is_real(loss.dtype())) refuse("the loss is ", loss.type(), ", not a real scalar");
    if (options.accumulate < 1) refuse("cannot accumulate over ", options.accumulate, " runs");
    if (!(options.clip_norm.value_or(1) > 0)) refuse("the norm to clip to must be positive, not ", *options.clip_norm);
    if (const std::optional<LossScaling>& scaling = options.loss_scaling;
        scaling && !(scaling->initial > 0 && scaling->initial <= most_scale && scaling->growth_interval > 0)) {
      refuse("the loss scale and its growth interval must be positive, and the scale at most 2^100");
    }
    if (options.name.find('.') != std::string::npos) refuse("the name '", options.name, "' has a dot");
    if (const double decay = options.ema_decay.value_or(0); !(decay >= 0 && decay < 1))
      refuse("the decay of the average must be at least 0 and below 1, not ", decay);
    for (const ParameterGroup& group : options.groups) {
      require_amount(loss_, "rate", group.rate.value_or(0));
      require_amount(loss_, "weight decay", group.weight_decay.value_or(0));
    }
    for (const Value& parameter : trained_parameters(loss_, options)) {
      require_below_f64("minimize", parameter, site);
      trained_.push_back({producer_of(parameter).op.as<ReadState>()->key, parameter, widen(parameter), {}});
    }
  }

  Training run(std::type_index method, double first_rate, const UpdateRule& next) {
    require_amount(loss_, "rate", first_rate);
    const std::size_t first_node = data_->nodes.size();
    Recipe recipe{options_->name, site_, method, first_rate};
    const Value rate = counter("rate", DType::f32, first_rate);
    const Value steps = counter("steps", DType::i64, 0);
    if (options_->loss_scaling) scale_ = counter("loss_scale", DType::f32, options_->loss_scaling->initial);

    const Values own = options_->accumulate > 1 ? accumulate() : take_gradients();
    const Value squares = squared_norm(gradients());
    if (scale_) skip_overflow(squares, own);
    const Value norm = sqrt(squares);
    if (options_->clip_norm) clip(norm, *options_->clip_norm);

    const Value increment = updates_ ? cast(updates_, DType::i64) : one_per_backward();
    assign(steps, steps + increment);
    const Value factor = options_->schedule ? scheduled_factor(steps, recipe) : Value{};
    const Training::Group base = scheduled(rate, factor);
    std::vector<Training::Group> groups;
    for (const ParameterGroup& group : options_->groups) {
      // Named by its patterns, so that a checkpoint's rates find their groups in any order.
      const std::string name = cat("rate_", hash_text(join(group.match)));
      if (group.rate) recipe.group_rates[key(name)] = *group.rate;
      groups.push_back(group.rate ? scheduled(counter(name, DType::f32, *group.rate), factor) : base);
    }
    for (Trained& p : trained_) {
      const std::optional<std::size_t> group = group_giving(&ParameterGroup::rate, p.variable, options_->groups);
      update(p, next, (group ? groups[*group] : base).scheduled_rate, increment);
    }

    recipe.accumulates = options_->accumulate > 1;
    recipe.counts_runs = options_->schedule || recipe.accumulates || scale_;
    for (const Trained& p : trained_) recipe.parameters.insert(p.name);
    for (const Node& node : std::span(data_->nodes).subspan(first_node)) {
      const auto* read = node.op.as<ReadState>();
      if (read != nullptr && read->per_parameter != PerParameter::no && read->average_of.empty())
        recipe.slots.insert(read->key);
    }
    amended(rate, [&](ReadState& read) { read.recipe = std::make_shared<const Recipe>(std::move(recipe)); });
    return {base.rate, Internal::make<decltype(Training::steps)>(steps, key("steps")), base.scheduled_rate,
            Tensor<float, Shape<>>(norm), std::move(groups)};
  }

 private:
  static constexpr double most_scale = 0x1p100;

  template <Printable... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    reject("minimize", loss_, {}, parts...);
  }

  [[nodiscard]] std::string key(const std::string& name) const { return optimizer_key(options_->name, name); }

  Value counter(const std::string& name, DType type, double initial) const {
    return data_->state(key(name), {type}, Role::progress, {initial}, {});
  }

  [[nodiscard]] Node& node_of(Value x) const { return data_->nodes[data_->entries[x.id()].node]; }

  /// Adds to what a state's declaration says.
  template <std::invocable<ReadState&> Change>
  Value amended(Value state, const Change& change) const {
    ReadState read = *node_of(state).op.as<ReadState>();
    change(read);
    node_of(state).op = std::move(read);
    return state;
  }

  Value standing_in(Value state, const StandIn& stand_in) const {
    return amended(state, [&](ReadState& read) { read.stand_in = stand_in; });
  }

  [[nodiscard]] Value scheduled_factor(Value steps, Recipe& recipe) const {
    const std::size_t first = data_->nodes.size();
    const Value factor = options_->schedule(widen(steps));
    for (std::size_t i = first; i < data_->nodes.size(); ++i) recipe.schedule.push_back(data_->nodes[i].op);
    if (factor.type() != TensorType{DType::f32}) refuse("the schedule gives ", factor.type(), ", not an f32 scalar");
    constexpr double rounding = 1e-6;
    fail_if(logical_not(factor > -rounding), "the schedule gives a factor that is negative or NaN");
    return factor;
  }

  [[nodiscard]] Training::Group scheduled(Value rate, Value factor) const {
    return {Internal::make<decltype(Training::rate)>(rate, node_of(rate).op.as<ReadState>()->key),
            Tensor<float, Shape<>>(factor ? rate * factor : rate)};
  }

  /// The constant 1. In a split step it is computed in backward, so that a forward alone does not count as a run.
  [[nodiscard]] Value one_per_backward() const {
    const bool is_split =
        std::ranges::any_of(data_->nodes, [](const Node& node) { return node.op.as<OutsideLoss>() != nullptr; });
    return is_split ? cast(gradient(loss_, loss_), DType::i64) : emit(loss_.graph(), Fill{1}, {DType::i64});
  }

  /// In f32, and without the loss scale.
  [[nodiscard]] Values gradients_of(Value loss) const {
    if (scale_) loss = cast(loss, DType::f32) * scale_;
    Values all;
    for (const Trained& p : trained_) {
      const Value grad = widen(gradient(loss, p.variable));
      all.push_back(scale_ ? grad / scale_ : grad);
    }
    return all;
  }

  Values take_gradients() {
    Values all = gradients_of(loss_);
    for (std::size_t i = 0; i < all.size(); ++i) trained_[i].grad = all[i];
    return all;
  }

  [[nodiscard]] Values gradients() const {
    Values all;
    for (const Trained& p : trained_) all.push_back(p.grad);
    return all;
  }

  /// Gradient accumulation. Sets the gradients to those of all runs since the last update, and returns this rank's
  /// sums. Means over different items have their runs weighed differently, so each group of them has sums of its own.
  Values accumulate() {
    const BatchMeans means(loss_);
    const Value before = counter("accumulated", DType::i64, 0);
    const Value count = before + one_per_backward();
    updates_ = count >= options_->accumulate;
    assign(before, where(updates_, 0, count));
    const Value share = 1 / widen(count);  // a checkpoint may come from a program that accumulates over more runs

    Values sums;
    for (std::size_t group = 0; group < std::max<std::size_t>(means.groups().size(), 1); ++group) {
      const std::string suffix = group == 0 ? "" : cat(group + 1);
      const Values grads = gradients_of(means.loss_of(group));
      const auto [kept, added] = means.groups().empty()
                                     ? std::pair<Value, Value>{}
                                     : weights(means.items_in(means.groups()[group]), before, "items" + suffix);
      for (std::size_t i = 0; Trained & p : trained_) {
        const Value slot = group == 0 ? p.slot("gradient") : standing_in(p.slot("gradient" + suffix), {});
        const Value grad = grads[i++];
        // The gradient of a mean over nothing may be NaN.
        const Value sum = kept ? slot * kept + where(tsched::equal(added, 0), 0, grad * added) : slot + grad;
        assign(slot, where(updates_, 0, sum));
        const Accumulated mark{{options_->accumulate, key("accumulated")}, node_of(slot).op.as<ReadState>()->key};
        p.grad = group == 0 ? map(mark, sum) * share : p.grad + map(mark, sum) * share;
        sums.push_back(sum);
      }
    }
    return sums;
  }

  /// The factors on the sum so far and on this run's gradient, which keep the sum at the weighted mean times the number
  /// of runs. Both are exactly 1 while the runs have equally many items, and if the earlier runs' are not known.
  std::pair<Value, Value> weights(Value items, Value runs, const std::string& name) {
    constexpr double unknown = -1;
    const Value stored = standing_in(counter("accumulated_" + name, DType::f32, unknown), {.number = unknown});
    const Value earlier = where(runs > 0, stored, 0);
    const Value total = earlier + items;
    assign(stored, where(updates_, unknown, where(earlier < 0, unknown, total)));
    const auto factor = [&](Value part, Value whole) {
      return where(earlier < 0, 1, where(tsched::equal(whole, 0), 0, part * widen(runs + 1) / whole));
    };
    return {factor(earlier, total * widen(runs)), factor(items, total)};
  }

  /// Added up in pairs, so that no chain of additions is as long as the list.
  [[nodiscard]] static Value squared_norm(Values terms) {
    for (Value& x : terms) x = sum(x * x, {});
    for (std::size_t i = 0; i + 1 < terms.size(); i += 2) terms.push_back(terms[i] + terms[i + 1]);
    return terms.back();
  }

  /// Skips the update and adjusts the scale on overflow. A run that only accumulates checks `own`, this rank's sums.
  void skip_overflow(Value squares, const Values& own) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const Value scale = scale_;
    const Value streak = counter("updates_at_scale", DType::i64, 0);
    const Value finite = squares < infinity;
    assign(data_->state(key("overflow"), {DType::i32}, Role::overflow, {}, {}),
           1 - cast(updates_ ? squared_norm(own) < infinity : finite, DType::i32));
    const Value grows = streak + 1 >= options_->loss_scaling->growth_interval;
    const Value next_scale =
        where(finite, where(grows, minimum(scale * 2, most_scale), scale), maximum(scale * 0.5, 1 / most_scale));
    const Value next_streak = where(finite, where(grows, 0, streak + 1), 0);
    assign(scale, updates_ ? where(updates_, next_scale, scale) : next_scale);
    assign(streak, updates_ ? where(updates_, next_streak, streak) : next_streak);
    updates_ = updates_ ? where(updates_, finite, updates_) : finite;
  }

  /// Each parameter counts its own updates, since another program with the same optimizer may leave it frozen.
  void update(Trained& p, const UpdateRule& next, Value rate, Value increment) const {
    const Value count = data_->state(cat(optimizer_prefix, "update_count.", p.name), {DType::i64}, Role::progress, {},
                                     {}, PerParameter::update_count);
    const Value step = widen(count + 1);
    p.updates = updates_;
    const std::optional<std::size_t> group = group_giving(&ParameterGroup::weight_decay, p.variable, options_->groups);
    const Value updated =
        cast(next(p, rate, step, group ? options_->groups[*group].weight_decay : std::nullopt), p.variable.dtype());
    p.set(p.variable, updated);
    if (options_->ema_decay) average(p, updated, *options_->ema_decay);
    const auto reads_step = [&](const Node& node) { return std::ranges::count(node.inputs, step.id()) > 0; };
    if (std::ranges::any_of(std::span(data_->nodes).subspan(data_->entries[step.id()].node), reads_step)) {
      assign(standing_in(count, {key("steps")}), count + increment);
    } else {
      data_->named.erase(title_of(*node_of(count).op.as<ReadState>()));
      node_of(count).op = Fill{};
    }
  }

  /// A checkpoint that has no average starts it from the parameter, as a new state does.
  void average(const Trained& p, Value updated, double decay) const {
    const Value slot = amended(p.slot(std::string(average_slot)), [&](ReadState& read) {
      read.average_of = p.name;
      read.stand_in = StandIn{p.name};
    });
    p.set(slot, slot + (1 - decay) * (cast(updated, slot.dtype()) - slot));
  }

  void clip(Value norm, double most) {
    const Value factor = minimum(most / (norm + 1e-6), 1);
    for (Trained& p : trained_) p.grad = p.grad * factor;
  }

  GraphData* data_;
  Inheriting inheriting_;
  Value loss_;
  const TrainingOptions* options_;
  Site site_;
  std::vector<Trained> trained_;
  /// The loss scale, if there is one.
  Value scale_;
  /// Whether this run updates, or empty if all do.
  Value updates_;
};

TSCHED_API Training add_training(Value loss, std::type_index method, double rate, const UpdateRule& next,
                                 const TrainingOptions& options, Site site) {
  return Trainer(loss, options, site).run(method, rate, next);
}

}  // namespace tsched::detail

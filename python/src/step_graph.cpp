#include "step_graph.hpp"

#include <limits>
#include <map>
#include <utility>

#include "tsched/graph/graph.hpp"
#include "tsched/model.hpp"

namespace tsched::python {
namespace {

class StepBuilder {
 public:
  StepBuilder(const Model& model, const StepRecipe& recipe) : model_(&model), recipe_(&recipe) {}

  [[nodiscard]] StepGraph run(bool has_ranks) && {
    Values logical;
    for (std::size_t i = 0; i < model_->inputs.size(); ++i)
      logical.push_back(model_->inputs[i].logical(inputs_.emplace_back(declare(i))));
    const ModelRun forward = run_model(*model_, graph(), logical);
    for (std::size_t i = 0; i < forward.results.size(); ++i) {
      const Value result = forward.results[i];
      output(model_->results[i],
             has_ranks && i == recipe_->loss ? mean_over_ranks(result, detail::line_of(result)) : result);
    }
    train(forward.results.at(recipe_->loss));
    for (std::size_t i = 0; i < inputs_.size(); ++i) write_back(i, forward.written[i]);
    made_.is_random = detail::data_of(graph()).random_ops > 0;
    return std::move(made_);
  }

 private:
  [[nodiscard]] Graph& graph() { return made_.graph; }

  [[nodiscard]] VariableOptions lying_as(std::size_t input) const {
    return {.file_axes = detail::inverse(model_->inputs[input].order())};
  }

  [[nodiscard]] Value declare(std::size_t i) {
    const TensorType type = model_->inputs[i].stored_type();
    const std::optional<std::string>& name = recipe_->names.at(i);
    if (!name) return graph().input(model_->names[i], type, {});
    return recipe_->parameters.contains(i) ? graph().parameter(*name, type, lying_as(i), {})
                                           : graph().variable(*name, type, lying_as(i), {});
  }

  void write_back(std::size_t i, Value next) {
    if (!recipe_->names[i]) made_.inputs.push_back({model_->inputs[i], model_->names[i], static_cast<bool>(next)});
    if (!next) return;
    const Value stored = model_->inputs[i].stored(next);
    recipe_->names[i] ? assign(inputs_[i], stored, detail::line_of(next))
                      : overwrite(inputs_[i], stored, detail::line_of(next));
  }

  void output(const Layout& layout, Value x) {
    made_.results.push_back({layout, graph().output(layout.stored(x), detail::line_of(x)).name(), true});
  }

  /// State that all ranks have alike.
  [[nodiscard]] Value progress(const std::string& name, const TensorType& type) {
    return detail::data_of(graph()).state(name, type, detail::Role::progress, {}, {});
  }

  [[nodiscard]] Value setting(std::size_t place, DType dtype = DType::f32) {
    Value& number = settings_[{place, dtype}];
    if (number) return number;
    const auto first = static_cast<std::int64_t>(place);
    const Value all = progress(recipe_->settings_name, recipe_->settings_type);
    return number = cast(reshape(slice(all, 0, first, first + 1), {}), dtype);
  }

  [[nodiscard]] std::string slot_name(const UpdateRule& rule, const std::string& key) const {
    return detail::cat("optimizer.", key, ".", recipe_->names.at(rule.input).value());
  }

  [[nodiscard]] Value slot(const UpdateRule& rule, const std::string& key) {
    return detail::data_of(graph()).state(slot_name(rule, key), inputs_[rule.input].type(), detail::Role::progress,
                                          lying_as(rule.input), {}, detail::PerParameter::slot);
  }

  [[nodiscard]] static Value wide(Value x) { return x.dtype() == DType::f64 ? x : cast(x, DType::f32); }

  /// Assigns in the runs that update.
  Value set(Value state, Value next) const {
    const Value stored = cast(next, state.dtype());
    assign(state, updates_ ? where(updates_, stored, state) : stored);
    return next;
  }

  void train(Value loss) {
    const detail::Inheriting inheriting(detail::data_of(graph()), {.site = detail::line_of(loss), .op = "optimizer"});
    const Value scale = recipe_->scales_loss ? progress("scale", {DType::f32}) : Value{};
    Value objective = loss;
    if (recipe_->accumulate > 1) {
      objective = objective / recipe_->accumulate;
      updates_ = setting(ends_accumulation) > 0;
    }
    if (scale) objective = wide(objective) * cast(scale, wide(objective).dtype());

    Values grads;
    for (const UpdateRule& rule : recipe_->rules) {
      Value grad = wide(gradient(objective, inputs_.at(rule.input)));
      if (recipe_->accumulate > 1) {
        const Value earlier = slot(rule, "grad");
        grad = wide(earlier) + grad;
        assign(earlier, cast(where(updates_, 0, grad), earlier.dtype()));
      }
      grads.push_back(scale ? grad * cast(1 / scale, grad.dtype()) : grad);
    }

    const Value norm = recipe_->clip_norm || scale ? joint_norm(grads) : Value{};
    if (recipe_->clip_norm) {
      output(Layout(norm.dtype(), {}, {}), norm);
      const Value factor = minimum(*recipe_->clip_norm / (norm + 1e-6), 1);
      for (Value& grad : grads) grad = grad * cast(factor, grad.dtype());
    }
    if (scale) skip_overflow(scale, norm < std::numeric_limits<double>::infinity());
    for (std::size_t i = 0; const UpdateRule& rule : recipe_->rules) update(rule, grads[i++]);
  }

  /// Added up in pairs, so that no chain of additions is as long as the list.
  [[nodiscard]] Value joint_norm(Values terms) const {
    for (Value& x : terms) x = cast(sum(x * x, {}), recipe_->settings_type.dtype);
    for (std::size_t i = 0; i + 1 < terms.size(); i += 2) terms.push_back(terms[i] + terms[i + 1]);
    return sqrt(terms.back());
  }

  /// As GradScaler's `step` and `update`.
  void skip_overflow(Value scale, Value is_finite) {
    output(Layout(DType::boolean, {}, {}), is_finite);
    const Value tracker = progress("growth_tracker", {DType::i32});
    const Value grows = wide(tracker + 1) >= setting(growth_interval);
    const Value grown = scale * setting(growth_factor);
    const Value raised = where(grown < std::numeric_limits<double>::infinity(), grown, scale);
    set(scale, where(is_finite, where(grows, raised, scale), scale * setting(backoff_factor)));
    set(tracker, where(is_finite, where(grows, 0, tracker + 1), 0));
    updates_ = updates_ ? where(updates_, is_finite, updates_) : is_finite;
  }

  void update(const UpdateRule& rule, Value grad) {
    const Value parameter = inputs_[rule.input];
    Value weight = wide(parameter);
    const Value rate = setting(rule.group, grad.dtype());
    const Value decay = setting(rule.group + 1, grad.dtype());
    if (rule.maximize) grad = -grad;
    if (rule.decoupled) {
      weight = weight * (1 - rate * decay);
    } else {
      grad = grad + decay * weight;
    }
    const Value direction = rule.slots.contains("exp_avg")           ? adam(rule, grad)
                            : rule.slots.contains("momentum_buffer") ? with_momentum(rule, grad)
                                                                     : grad;
    set(parameter, weight - rate * direction);
  }

  [[nodiscard]] Value with_momentum(const UpdateRule& rule, Value grad) {
    const Value momentum = setting(rule.group + 2, grad.dtype());
    const Value buffer = slot(rule, "momentum_buffer");
    const Value added = rule.undampened ? setting(*rule.undampened, grad.dtype()) * grad : grad;
    const Value velocity = set(buffer, momentum * wide(buffer) + added);
    return rule.nesterov ? grad + momentum * velocity : velocity;
  }

  [[nodiscard]] Value adam(const UpdateRule& rule, Value grad) {
    const DType dtype = grad.dtype();
    const Value count = progress(slot_name(rule, "step"), {DType::f32});
    const Value step = cast(set(count, count + 1), dtype);
    const auto average = [&](const std::string& key, Value share, Value sample) {
      const Value old = slot(rule, key);
      return set(old, (1 - share) * wide(old) + share * sample);
    };
    // 1 - beta^step, in a form that keeps its digits while beta^step is near 1.
    const auto bias = [&](Value share) { return -expm1(step * log1p(-share)); };

    const Value first_share = setting(rule.group + 2, dtype);
    const Value second_share = setting(rule.group + 3, dtype);
    const Value first = average("exp_avg", first_share, grad);
    Value second = average("exp_avg_sq", second_share, grad * grad);
    if (rule.slots.contains("max_exp_avg_sq")) {
      const Value most = slot(rule, "max_exp_avg_sq");
      second = set(most, maximum(wide(most), second));
    }
    return first * (1 / bias(first_share)) /
           (sqrt(second) * rsqrt(bias(second_share)) + setting(rule.group + 4, dtype));
  }

  const Model* model_;
  const StepRecipe* recipe_;
  StepGraph made_;
  /// In their memory's order of axes.
  Values inputs_;
  std::map<std::pair<std::size_t, DType>, Value> settings_;
  /// Whether this run updates, or empty if all do.
  Value updates_;
};

}  // namespace

StepGraph step_graph(const Model& model, const StepRecipe& recipe, bool has_ranks) {
  return StepBuilder(model, recipe).run(has_ranks);
}

}  // namespace tsched::python

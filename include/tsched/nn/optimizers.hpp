#pragma once

#include <concepts>
#include <string>
#include <vector>

#include "tsched/ops/activations.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/math.hpp"

namespace tsched {

/// A trained tensor, as an optimizer sees it. `value` and `grad` are in f32.
struct Trained {
  std::string name;
  Value variable;
  Value value;
  Value grad;

  /// F32 state of the same shape, such as a moment. It starts at zero.
  [[nodiscard]] Value slot(const std::string& kind, Site site = Site::current()) const {
    const VariableOptions options{.file_axes =
                                      detail::producer_of(variable).op.as<detail::ReadState>()->options.file_axes};
    return detail::data_of(value.graph())
        .state("optimizer." + kind + "." + name, value.type(), detail::Role::progress, options, site);
  }
};

/// Gives the next value of each trained tensor. `rate` and `step`, which counts from 1, are f32 scalars on the device.
template <class T>
concept Optimizer = requires(const T& optimizer, const Trained& trained, Value rate, Value step) {
  { optimizer.rate } -> std::convertible_to<double>;
  { optimizer.next(trained, rate, step) } -> std::same_as<Value>;
};

/// As torch.optim.SGD, without dampening.
struct Sgd {
  double rate = 0.01;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;

  [[nodiscard]] Value next(const Trained& p, Value now, Value /*step*/) const {
    Value direction = weight_decay == 0 ? p.grad : p.grad + weight_decay * p.value;
    if (momentum != 0) {
      const Value buffer = p.slot("momentum_buffer");
      const Value velocity = momentum * buffer + direction;
      assign(buffer, velocity);
      direction = nesterov ? direction + momentum * velocity : velocity;
    }
    return p.value - now * direction;
  }
};

/// As torch.optim.AdamW.
struct AdamW {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;

  [[nodiscard]] Value next(const Trained& p, Value now, Value step) const {
    const auto unbiased_average = [&](const char* kind, double beta, Value sample) {
      const Value average = p.slot(kind);
      const Value updated = beta * average + (1 - beta) * sample;
      assign(average, updated);
      // 1 / (1 - beta^step), in a form that keeps its digits while beta^step is near 1.
      return beta == 0 ? updated : updated * (0.5 - 0.5 / tanh(step * (std::log(beta) / 2)));
    };
    const Value first = unbiased_average("exp_avg", beta1, p.grad);
    const Value second = unbiased_average("exp_avg_sq", beta2, p.grad * p.grad);
    return p.value * (1 - now * weight_decay) - now * (first / (sqrt(second) + epsilon));
  }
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
  const GraphData& data = data_of(loss.graph());
  std::vector<bool> reached(data.nodes.size());
  reached[data.entries[loss.id()].node] = true;
  Values parameters;
  for (std::size_t i = data.nodes.size(); i-- > 0;) {
    const Node& node = data.nodes[i];
    if (!reached[i] || node.op.as<StopGradient>() != nullptr) continue;
    for (const ValueId input : node.inputs) reached[data.entries[input].node] = true;
    const auto* state = node.op.as<ReadState>();
    if (state != nullptr && state->role == Role::parameter) parameters.push_back(data.value(node.results[0]));
  }
  return parameters;
}

}  // namespace detail

/// Makes each run of the graph one update of every parameter that the loss depends on.
template <TensorLike Loss, Optimizer Method>
Training minimize(const Loss& loss, const Method& method, Site site = Site::current()) {
  if constexpr (TypedTensor<Loss>) static_assert(Loss::shape_type::rank == 0, "minimize: the loss must be a scalar");
  detail::GraphData& data = detail::data_of(loss.graph());
  const Values parameters = detail::parameters_of(loss);
  if (parameters.empty()) detail::reject("minimize", loss, site, "the loss depends on no parameter");

  const detail::Inheriting inheriting(data, {.site = site, .op = "minimize"});
  const Value rate = data.state("optimizer.rate", {DType::f32}, detail::Role::progress, {method.rate}, site);
  const Value steps = data.state("optimizer.steps", {DType::i64}, detail::Role::progress, {}, site);
  assign(steps, steps + 1, site);
  const Value step = detail::widen(steps + 1);
  for (const Value& parameter : parameters) {
    const std::string name = detail::producer_of(parameter).op.as<detail::ReadState>()->key;
    const Trained trained{name, parameter, detail::widen(parameter),
                          detail::widen(gradient(Value(loss), parameter, site))};
    assign(parameter, cast(method.next(trained, rate, step), parameter.dtype()), site);
  }
  return {{rate, "optimizer.rate"}, {steps, "optimizer.steps"}};
}

}  // namespace tsched

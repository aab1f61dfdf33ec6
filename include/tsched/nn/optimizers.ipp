#pragma once

#include <cmath>
#include <utility>

#include "tsched/nn/optimizers.hpp"
#include "tsched/ops/activations.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/math.hpp"

namespace tsched {
namespace detail {

TSCHED_API void require_amount(Value parameter, std::string_view setting, double value) {
  if (!(value >= 0) || std::isinf(static_cast<float>(value)))
    reject("minimize", parameter, {}, "the ", setting, " must be finite and not negative, but is ", value);
}

}  // namespace detail

TSCHED_API Value Trained::slot(const std::string& kind, Site site) const {
  const VariableOptions options{.file_axes =
                                    detail::producer_of(variable).op.as<detail::ReadState>()->options.file_axes};
  return detail::data_of(value.graph())
      .state("optimizer." + kind + "." + name, value.type(), detail::Role::progress, options, site,
             detail::PerParameter::slot);
}

TSCHED_API void Trained::set(Value slot, Value next, Site site) const {
  assign(slot, updates ? where(updates, next, slot, site) : next, site);
}

TSCHED_API Value Sgd::next(const Trained& p, Value now, Value /*step*/) const {
  detail::require_amount(p.value, "momentum", momentum);
  detail::require_amount(p.value, "weight decay", weight_decay);
  if (nesterov && momentum == 0) detail::reject("minimize", p.value, {}, "nesterov needs a momentum");
  Value direction = weight_decay == 0 ? p.grad : p.grad + weight_decay * p.value;
  if (momentum != 0) {
    const Value buffer = p.slot("momentum_buffer");
    const Value velocity = momentum * buffer + direction;
    p.set(buffer, velocity);
    direction = nesterov ? direction + momentum * velocity : velocity;
  }
  return p.value - now * direction;
}

TSCHED_API Value AdamW::next(const Trained& p, Value now, Value step) const {
  detail::require_amount(p.value, "epsilon", epsilon);
  detail::require_amount(p.value, "weight decay", weight_decay);
  for (const auto& [setting, beta] : {std::pair{"beta1", beta1}, std::pair{"beta2", beta2}}) {
    if (!(beta >= 0 && beta < 1))
      detail::reject("minimize", p.value, {}, setting, " must be at least 0 and below 1, but is ", beta);
  }
  const auto unbiased_average = [&](const char* kind, double beta, Value sample) {
    const Value average = p.slot(kind);
    const Value updated = beta * average + (1 - beta) * sample;
    p.set(average, updated);
    // 1 / (1 - beta^step), in a form that keeps its digits while beta^step is near 1.
    return beta == 0 ? updated : updated * (0.5 - 0.5 / tanh(step * (std::log(beta) / 2)));
  };
  const Value first = unbiased_average("exp_avg", beta1, p.grad);
  const Value second = unbiased_average("exp_avg_sq", beta2, p.grad * p.grad);
  return p.value * (1 - now * weight_decay) - now * (first / (sqrt(second) + epsilon));
}

}  // namespace tsched

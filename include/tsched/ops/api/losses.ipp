#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "tsched/ops/api/losses.hpp"
#include "tsched/ops/indexing/lookup.hpp"
#include "tsched/ops/losses.hpp"
#include "tsched/ops/softmax.hpp"

namespace tsched {
namespace detail {

/// The parts of each row's log-softmax. Every result keeps the class axis, with extent 1.
class LogitRows {
 public:
  /// The classes' weights may be empty.
  LogitRows(Value logits, Value weight)
      : last_{logits.rank() - 1},
        weight_(weight),
        wide_(widen(logits)),
        peak_(stop_gradient(extremum_keeping(Opcode::reduce_max, wide_, last_))),
        total_(sum_keeping(map(QuickExp{}, wide_ - peak_), last_)) {}

  /// The negative log-probability of the class that `hit` marks, without its weight.
  [[nodiscard]] Value surprise_at(Value hit) const {
    return log(total_) + (peak_ - sum_keeping(where(hit, wide_, 0), last_));
  }

  /// The weighted loss for a target of these probabilities.
  [[nodiscard]] Value loss_for(Value target) const {
    return sum_keeping(weighted(target) * (log(total_) + (peak_ - wide_)), last_);
  }

  /// Mixes in the loss for a target of equal probabilities. Its sum shares a sweep with that of the exponentials.
  [[nodiscard]] Value smoothed(Value losses, double share) const {
    if (share == 0) return losses;
    const Value spread = reshape(mean(weighted(peak_ - wide_), last_), peak_.shape());
    return (1 - share) * losses + share * (spread + (weight_ ? log(total_) * mean(weight_, {}) : log(total_)));
  }

 private:
  [[nodiscard]] Value weighted(Value x) const { return weight_ ? x * weight_ : x; }

  Axes last_;
  Value weight_;
  Value wide_;
  Value peak_;
  Value total_;
};

[[nodiscard]] inline Value cross_entropy_of_labels(Value logits, Value labels, const CrossEntropyOptions& options,
                                                   Value weight, Reduce reduce, Site site) {
  Dims kept = logits.shape();
  const Extent classes = std::exchange(kept.back(), 1);
  const Value label = reshape(labels.dtype() == DType::i64 ? labels : cast(labels, DType::i32), kept);
  const Value unknown = out_of_range(label, classes, site);
  // Each logit's class is compared with it, which takes twice as long in 64 bits.
  const bool narrows = label.dtype() == DType::i64 && classes.is_constant() && classes.value() <= INT32_MAX;
  const Value wanted = narrows ? cast(where(unknown, -1, label), DType::i32) : label;
  const Value hit = tsched::equal(iota(logits.graph(), {wanted.dtype(), logits.shape()}, -1), wanted);
  const LogitRows rows(logits, weight);
  const Value counts =
      weight ? emit(Lookup{Addressing::from_axis(0, 1)}, {weight, label}, {weight.dtype(), kept}) : Value{};
  Value losses =
      rows.smoothed(counts ? counts * rows.surprise_at(hit) : rows.surprise_at(hit), options.label_smoothing);

  const Value ignored = options.ignore_index ? tsched::equal(label, *options.ignore_index) : Value{};
  const auto unless_ignored = [&](Value x) { return ignored ? where(ignored, 0, x) : x; };
  fail_if(unless_ignored(unknown), cat("cross_entropy: a label is outside the ", classes, " classes"), site);
  if (reduce != Reduce::mean) return reduced_loss(reshape(unless_ignored(losses), labels.shape()), reduce);
  if (!ignored && !counts) return mean(losses, {});
  return sum(unless_ignored(losses), {}) / sum(counts ? unless_ignored(counts) : 1 - cast(ignored, losses.dtype()), {});
}

}  // namespace detail

TSCHED_API Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options, Reduce reduce,
                               Site site) {
  using namespace detail;
  const LossBuilder loss("cross_entropy", logits, site);
  const Dims shape = logits.shape();
  const Dims rows(shape.begin(), shape.end() - (shape.empty() ? 0 : 1));
  const bool are_indices = is_integer(labels.dtype());
  if (shape.empty() || is_logical(labels.dtype()) || labels.shape() != (are_indices ? rows : shape))
    loss.refuse("the labels ", labels.type(), " do not suit the logits ", logits.type());
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1))
    loss.refuse("label_smoothing must be from 0 to 1, not ", options.label_smoothing);
  if (options.weight && options.weight.shape() != Dims{shape.back()})
    loss.refuse("the weight ", options.weight.type(), " is not one for each of the ", shape.back(), " classes");
  const Value weight = options.weight ? loss.operand("weight", options.weight) : Value{};
  if (are_indices) return cross_entropy_of_labels(logits, labels, options, weight, reduce, site);

  if (options.ignore_index.value_or(-1) >= 0) loss.refuse("probabilities have no label to ignore");
  const LogitRows parts(logits, weight);
  const Value losses = parts.smoothed(parts.loss_for(loss.operand("target", labels)), options.label_smoothing);
  return reduced_loss(reshape(losses, rows), reduce);
}

TSCHED_API Value binary_cross_entropy_with_logits(Value logits, Value target, const BinaryCrossEntropyOptions& options,
                                                  Reduce reduce, Site site) {
  const detail::LossBuilder loss(detail::BinaryCrossEntropy::name, logits, site);
  const Value wanted = loss.operand("target", target);
  const Value positive =
      options.pos_weight ? loss.operand("pos_weight", options.pos_weight) : full(logits.graph(), {wanted.dtype()}, 1);
  const Value losses =
      detail::zip(detail::BinaryCrossEntropy{}, {detail::widen(logits), wanted, positive}, wanted.dtype());
  return detail::reduced_loss(options.weight ? losses * loss.operand("weight", options.weight) : losses, reduce);
}

TSCHED_API Value mse_loss(Value x, Value target, Reduce reduce, Site site) {
  const detail::LossBuilder loss("mse_loss", x, site);
  const Value wanted = loss.operand("target", target);
  return detail::reduced_loss(pow(detail::widen(x) - wanted, 2), reduce);
}

TSCHED_API Value huber_loss(Value x, Value target, const HuberOptions& options, Reduce reduce, Site site) {
  const detail::LossBuilder loss(detail::Huber::name, x, site);
  if (!(options.delta > 0)) loss.refuse("delta must be positive, not ", options.delta);
  const Value wanted = loss.operand("target", target);
  return detail::reduced_loss(detail::map(detail::Huber{options.delta}, detail::widen(x) - wanted), reduce);
}

TSCHED_API Value kl_div(Value x, Value target, const KlOptions& options, Reduce reduce, Site site) {
  const detail::LossBuilder loss("kl_div", x, site);
  const Value wanted = loss.operand("target", target);
  const Value given = detail::widen(x);
  if (options.log_target) return detail::reduced_loss(exp(wanted) * (wanted - given), reduce);
  const Value entropy = where(tsched::equal(wanted, 0), 0, wanted * log(wanted));
  return detail::reduced_loss(entropy - wanted * given, reduce);
}

}  // namespace tsched

#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <variant>

#include "tsched/ops/api/attention.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched::detail {

/// Checks the options that hide keys, and turns them into the little that flash kernels know: a causal mask on the main
/// diagonal, its window, and one bias. The bias has only the axes along which it varies, and layers with the same
/// options share it.
class AttentionBias {
 public:
  AttentionBias(Value q, Value k, const AttentionOptions& options, Site site)
      : q_(q), scores_{q.shape()[0], q.shape()[2], q.shape()[1], k.shape()[1]}, options_(options), site_(site) {}

  /// Leaves in the form what it can say, and gives the bias for the rest, if there is any.
  [[nodiscard]] Value fold(AttentionForm& form) {
    if (options_.bias) {
      if (options_.bias.dtype() != q_.dtype() && options_.bias.dtype() != DType::f32)
        refuse("the bias is ", options_.bias.type(), ", and must have f32 elements or those of q, ", q_.dtype());
      bias_ = per_score("bias", options_.bias);
      form.may_learn_bias = true;
    }
    if (options_.mask) {
      if (!is_logical(options_.mask.dtype()))
        refuse("the mask is ", options_.mask.type(), ", not bool; pass numbers as the bias");
      keep(per_score("mask", options_.mask));
    }
    if (options_.key_lengths) keep(less(place(3), per_sequence("key_lengths", options_.key_lengths), site_));
    fold_band(form);
    form.biased = static_cast<bool>(bias_);
    if (!bias_) return {};
    Dims shape = bias_.shape();
    shape[3] = scores_[3];
    return broadcast(bias_, shape, site_);
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    reject("attention", q_, site_, parts...);
  }

  void fold_band(AttentionForm& form) {
    if (options_.window.value_or(1) < 1) refuse("a window of ", *options_.window, " holds no key");
    const std::int64_t window = std::min<std::int64_t>(options_.window.value_or(0), INT32_MAX);
    const Value shift = std::visit([&](const auto& given) { return offset(given); }, options_.offset);
    if (shift && !options_.causal && window == 0) refuse("an offset means nothing without causal or a window");
    if (!shift && (window == 0 || (options_.causal && scores_[2] == scores_[3]))) {
      form.window = window;
      return;
    }
    form.causal = false;
    const Value ahead = subtract(place(3), shift ? add(place(2), shift, site_) : place(2), site_);
    if (window != 0) keep(less(-window, ahead, site_));
    keep(less(ahead, options_.causal ? 1 : window, site_));
  }

  /// Empty for none.
  [[nodiscard]] Value offset(Value data) const { return data ? per_sequence("offset", data) : data; }
  [[nodiscard]] Value offset(Extent fixed) const {
    if (fixed == 0) return {};
    if (fixed.is_constant()) return emit(q_.graph(), Fill{static_cast<double>(fixed.value())}, {DType::i64}, site_);
    // An axis cannot be empty, and the offset may be 0.
    return subtract(sum_keeping(emit(q_.graph(), Fill{1}, {DType::i64, {fixed + 1}}, site_), {0}, site_), 1, site_);
  }

  void keep(Value seen) {
    if (!bias_) bias_ = emit(q_.graph(), Fill{0}, {q_.dtype(), Dims(4, 1)}, site_);
    bias_ = where(seen, bias_, -std::numeric_limits<double>::infinity(), site_);
  }

  [[nodiscard]] Value place(int axis) const {
    Dims shape(4, 1);
    shape[axis] = scores_[axis];
    return emit(q_.graph(), Iota{axis}, {DType::i64, shape}, site_);
  }

  [[nodiscard]] Value per_score(std::string_view what, Value x) const {
    Dims shape = x.shape();
    if (x.rank() < 4) shape.insert(shape.begin(), 4 - x.rank(), 1);
    if (!std::ranges::equal(shape, scores_, [](Extent own, Extent all) { return own == 1 || own == all; })) {
      refuse("the ", what, " is ", x.type(), ", which does not broadcast to [batch, heads, queries, keys], ",
             TensorType{x.dtype(), scores_});
    }
    return reshape(x, shape, site_);
  }

  [[nodiscard]] Value per_sequence(std::string_view what, Value x) const {
    const Extent count = x.type().count();
    if (is_real(x.dtype()) || is_logical(x.dtype()) || x.rank() > 1 || (count != 1 && count != scores_[0]))
      refuse(what, " is ", x.type(), ", and must be one integer, or one for each of the ", scores_[0], " sequences");
    return reshape(cast(x, DType::i64, site_), {count, 1, 1, 1}, site_);
  }

  Value q_;
  Dims scores_;
  AttentionOptions options_;
  Site site_;
  Value bias_;
};

}  // namespace tsched::detail

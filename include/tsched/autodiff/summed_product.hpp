#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "tsched/graph/evaluate.hpp"
#include "tsched/ops/matmul.hpp"

namespace tsched::detail {

/// An invariant's gradient is a sum over the steps. Where each term is a product of small matrices, one product of
/// their stacks gives the sum far faster.
class SummedProduct {
 public:
  /// Finds the product under a step's term, through casts and views. It declines if stacking the factors would move
  /// more bytes than updating an f32 sum at every step.
  [[nodiscard]] static std::optional<SummedProduct> of(Value term) {
    const GraphData& data = data_of(term.graph());
    SummedProduct found;
    ValueId id = term.id();
    for (; data.producer(id).op.is_view() || data.producer(id).op.as<Cast>() != nullptr;
         id = data.producer(id).inputs[0]) {
      found.after_.emplace(found.after_.begin(), data.producer(id).op, data.type(id));
    }
    const Node product = data.producer(id);
    if (product.op.as<op::MatMul>() == nullptr || data.type(id).rank() != 2) return std::nullopt;
    if (data.type(product.inputs[0]).bytes() + data.type(product.inputs[1]).bytes() > 8 * data.type(id).elements())
      return std::nullopt;

    const Inheriting inheriting(data_of(term.graph()), product.origin);
    found.factors_ = {without_idle_views(flipped(data.value(product.inputs[0]))),
                      without_idle_views(data.value(product.inputs[1]))};
    found.type_ = data.type(id);
    return found;
  }

  /// For a product of [m, k] and [k, n], the factors as [k, m] and [k, n].
  [[nodiscard]] const Values& factors() const { return factors_; }

  [[nodiscard]] Value total(const Values& stacks) const {
    const auto rows = [](Value x) { return reshape(x, {leading_count(x.shape(), 1), x.shape().back()}); };
    Value sum = emit(op::MatMul{}, {flipped(rows(stacks[0])), rows(stacks[1])}, type_);
    for (const auto& [op, type] : after_) sum = emit(op, {sum}, type);
    return sum;
  }

 private:
  /// Views that cancel are dropped, so that a value which is stacked already is recognised.
  [[nodiscard]] static Value without_idle_views(Value x) {
    const GraphData& data = data_of(x.graph());
    const Access access = viewed(data, x.id());
    return access.layout && access.layout->is_packed() && data.type(access.value) == x.type() ? data.value(access.value)
                                                                                              : x;
  }

  Values factors_;
  TensorType type_;
  std::vector<std::pair<Op, TensorType>> after_;
};

}  // namespace tsched::detail

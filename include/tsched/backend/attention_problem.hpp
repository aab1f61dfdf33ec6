#pragma once

#include <array>
#include <optional>
#include <vector>

#include "tsched/ops/attention.hpp"
#include "tsched/plan/plan.hpp"

namespace tsched::detail {

/// The operands of a kernel for attention or its gradient, each as [batch, heads, length, size].
struct AttentionProblem {
  AttentionForm form{};
  bool backward = false;
  /// q, k and v, and for backward their gradients.
  std::array<KernelOperand, 3> sources{};
  std::array<KernelOperand, 3> grads{};
  KernelOperand result{};
  KernelOperand log_totals{};
  KernelOperand result_grad{};
  /// The key and the start, with dropout.
  std::vector<KernelOperand> random{};
  /// These two have the axes of the scores.
  std::optional<KernelOperand> bias{};
  std::optional<KernelOperand> score_grad{};

  [[nodiscard]] const Sizes& queries() const { return sources[0].layout.sizes; }
  [[nodiscard]] const Sizes& keys() const { return sources[1].layout.sizes; }
  [[nodiscard]] Sizes scores() const { return {queries()[0], queries()[1], queries()[2], keys()[2]}; }

  [[nodiscard]] static std::optional<AttentionProblem> of(const Kernel& kernel) {
    const auto* forward = kernel.op->as<op::Attention>();
    const auto* gradient = kernel.op->as<op::AttentionBackward>();
    if (forward == nullptr && gradient == nullptr) return std::nullopt;
    AttentionProblem problem{forward != nullptr ? forward->form : gradient->form, gradient != nullptr};
    auto next = kernel.operands.begin();
    const auto take = [&](const Sizes& sizes) {
      KernelOperand operand = *next++;
      operand.layout = Layout::packed(sizes);
      return operand;
    };
    problem.sources = problem.take_three(next);
    if (problem.form.biased) problem.bias = with_all_strides(*next++);
    const Sizes q = problem.queries();
    const Sizes mixed{q[0], q[2], q[1], problem.sources[2].layout.sizes[3]};
    const auto take_results = [&] {
      problem.result = heads_first(take(mixed));
      problem.log_totals = take({q[0], q[1], q[2], 1});
    };
    if (problem.backward) {
      take_results();
      problem.result_grad = heads_first(take(mixed));
    }
    while (problem.form.dropout > 0 && problem.random.size() < 2) problem.random.push_back(take({1, 1, 1, 1}));
    if (problem.backward) {
      problem.grads = problem.take_three(next);
      if (gradient->by_scores) problem.score_grad = take(problem.scores());
    } else {
      take_results();
    }
    return problem;
  }

 private:
  /// An axis of one element has no stride of its own, and gets one that a library will accept.
  [[nodiscard]] static KernelOperand with_all_strides(KernelOperand operand) {
    Layout& layout = operand.layout;
    for (std::size_t axis = 3; axis-- > 0;) {
      if (layout.sizes[axis] == 1) layout.strides[axis] = layout.sizes[axis + 1] * layout.strides[axis + 1];
    }
    return operand;
  }

  [[nodiscard]] static KernelOperand heads_first(const KernelOperand& given) {
    KernelOperand operand = with_all_strides(given);
    std::swap(operand.layout.sizes[1], operand.layout.sizes[2]);
    std::swap(operand.layout.strides[1], operand.layout.strides[2]);
    return operand;
  }

  [[nodiscard]] std::array<KernelOperand, 3> take_three(std::vector<KernelOperand>::const_iterator& next) const {
    std::array<KernelOperand, 3> parts;
    for (std::size_t i = 0; i < 3; ++i) {
      parts[i] = heads_first(next[form.packed_queries == 0 ? static_cast<std::ptrdiff_t>(i) : 0]);
      if (form.packed_queries == 0) continue;
      Layout& layout = parts[i].layout;
      const auto bounds = form.bounds(layout.sizes[1]);
      layout.sizes[1] = bounds[i + 1] - bounds[i];
      layout.offset += bounds[i] * layout.strides[1];
    }
    next += static_cast<std::ptrdiff_t>(form.sources());
    return parts;
  }
};

}  // namespace tsched::detail

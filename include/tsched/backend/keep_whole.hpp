#pragma once

// Which ops a backend with libraries should run as one kernel of theirs, and not decompose.

#include <algorithm>
#include <vector>

#include "tsched/backend/library_kernel.hpp"
#include "tsched/extend/library_fusions.hpp"
#include "tsched/ops/attention.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/ops/norm/norm.hpp"
#include "tsched/rewrites/patterns.hpp"

namespace tsched::detail {

/// The kernel of attention, or of its gradient, for these sources and any bias.
[[nodiscard]] inline Kernel attention_kernel(const AttentionForm& form, Values operands, bool backward,
                                             bool by_scores = false) {
  operands.resize(form.operands());
  const Dims first = operands[0].shape();
  const Extent heads = form.packed_queries == 0 ? first[2] : form.packed_queries;
  const TensorType result{operands[0].dtype(), {first[0], first[1], heads * operands[form.sources() - 1].shape()[3]}};
  const TensorType log_totals{DType::f32, {first[0], heads, first[1]}};
  std::vector<TensorType> rest(form.dropout > 0 ? 2 : 0, {DType::i64});
  if (!backward) return library_kernel(op::Attention{form}, operands, {result, log_totals}, rest);
  rest.insert(rest.begin(), {result, log_totals, result});
  std::vector<TensorType> grads;
  for (std::size_t i = 0; i < form.sources(); ++i) grads.push_back(operands[i].type());
  if (by_scores) grads.push_back({result.dtype, {first[0], heads, first[1], operands.back().shape()[3]}});
  return library_kernel(op::AttentionBackward{form, by_scores}, operands, grads, rest);
}

/// A library draws its own dropout mask, so it must then take both directions or neither. Forward cannot know
/// whether its bias will get a gradient.
[[nodiscard]] inline bool keep_attention(const AttentionForm& form, const Call& call, bool backward, bool by_scores,
                                         const KernelTimer& time) {
  const auto runs = [&](const AttentionForm& tried, bool direction, bool scores) {
    return time(attention_kernel(tried, call.inputs, direction, scores)).has_value();
  };
  if (form.dropout == 0) return runs(form, backward, by_scores);
  const auto runs_both_ways = [&](const AttentionForm& tried) {
    return runs(tried, true, false) && runs(tried, false, false) && (!tried.may_learn_bias || runs(tried, true, true));
  };
  // A trial cannot check values under dropout, so a bias or a window is checked without it.
  AttentionForm steady = form;
  steady.dropout = 0;
  steady.stands_for_dropout = true;
  return (!(form.biased || form.window != 0) || runs_both_ways(steady)) && runs_both_ways(form);
}

/// Whether x is a product, with at most `sums` things added to it.
[[nodiscard]] inline bool is_product_plus(Value x, int sums) {
  const Value base = without_reshapes(x);
  const Values terms = sums > 0 ? inputs_if<Add>(base) : Values{};
  return producer_of(base).op.as<op::MatMul>() != nullptr ||
         std::ranges::any_of(terms, [&](const Value& term) { return is_product_plus(term, sums - 1); });
}

/// A large norm is a kernel by itself if no formula would share that kernel: its input is given, or comes from an
/// epilogue.
[[nodiscard]] inline bool stands_alone(Value x, const LibraryFusions& allowed) {
  if (x.type().elements() < 1 << 20) return false;
  return !producer_of(without_reshapes(x)).op.is_fusible() ||
         (is_half(x.dtype()) && allowed.allows("residual epilogue") && is_product_plus(x, 2));
}

/// Whether a library may have a kernel for the whole op, going by the graph alone.
[[nodiscard]] inline bool is_library_candidate(const Op& op, const Call& call, const LibraryFusions& allowed) {
  if (op.as<op::Norm>() != nullptr) return allowed.allows("norm kernel") && stands_alone(call.inputs[0], allowed);
  if (op.as<op::Attention>() != nullptr || op.as<op::AttentionBackward>() != nullptr)
    return allowed.allows("fused attention") && call.inputs[0].dtype() != DType::f32;
  return false;
}

/// Whether the op is a candidate, and the library does run it.
[[nodiscard]] inline bool keep_whole(const Op& op, const Call& call, const LibraryFusions& allowed,
                                     const KernelTimer& time) {
  if (!is_library_candidate(op, call, allowed)) return false;
  if (op.as<op::Norm>() != nullptr) return time(library_kernel(op, call.inputs, call.results)).has_value();
  if (const auto* forward = op.as<op::Attention>()) return keep_attention(forward->form, call, false, false, time);
  const auto* backward = op.as<op::AttentionBackward>();
  return keep_attention(backward->form, call, true, backward->by_scores, time);
}

}  // namespace tsched::detail

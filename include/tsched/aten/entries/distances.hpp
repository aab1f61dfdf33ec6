#pragma once

// Distances between vectors, and the losses with a margin.

#include <cmath>

#include "tsched/aten/entries/common.hpp"
#include "tsched/aten/entries/losses.hpp"
#include "tsched/aten/entries/reductions.hpp"
#include "tsched/ops/api/activations.hpp"

namespace tsched::detail::entries {

/// The norm along the last axis, which is dropped.
[[nodiscard]] inline Value row_norm(Value x, double order) {
  x = at_least_1d(x);
  return regrouped(vector_norm(Reduction(x, {x.rank() - 1}), order), x.rank() - 1, {});
}

[[nodiscard]] inline Value pair_distance(Call& c, std::string_view a, std::string_view b) {
  return row_norm(wide(c, a) - wide(c, b) + c.number("eps", 1e-6), c.number("p", 2));
}

inline Value cdist_entry(Call& c) {
  c.ignore({"compute_mode"});
  const Value a = wide(c, "x1");
  const Value b = wide(c, "x2");
  return row_norm(unsqueezed(a, a.rank() - 1) - unsqueezed(b, b.rank() - 2), c.number("p", 2));
}

inline Value cosine_similarity_entry(Call& c) {
  const Dims shape = broadcast_shape(broadcast_shape(c.tensor("x1").shape(), c.tensor("x2").shape()), {1});
  const int axis = c.axis("dim", static_cast<int>(shape.size()), 1);
  const auto unit = [&](std::string_view name) {
    const Value x = broadcast(wide(c, name), shape);
    return x / clamp_min(unsqueezed(root(sum(x * x, {axis})), axis), c.number("eps", 1e-8));
  };
  return sum(unit("x1") * unit("x2"), {axis});
}

inline Value cosine_embedding_entry(Call& c) {
  const Value a = wide(c, "input1");
  const Value b = wide(c, "input2");
  const Value cosine = sum(a * b, {-1}) / sqrt((sum(a * a, {-1}) + 1e-12) * (sum(b * b, {-1}) + 1e-12));
  const Value target = c.tensor("target");
  const Value apart = where(tsched::equal(target, -1), clamp_min(cosine - c.number("margin", 0), 0), 0);
  return total_loss(c, where(tsched::equal(target, 1), 1 - cosine, apart));
}

inline Value hinge_embedding_entry(Call& c) {
  const Value target = c.tensor("target");
  const Value apart = where(not_equal(target, 1), clamp_min(c.number("margin", 1) - wide(c), 0), 0);
  return total_loss(c, apart + where(not_equal(target, -1), wide(c), 0));
}

inline Value triplet_margin_entry(Call& c) {
  Value far = pair_distance(c, "anchor", "negative");
  if (c.flag("swap", false)) far = minimum(far, pair_distance(c, "positive", "negative"));
  return total_loss(c, clamp_min(c.number("margin", 1) + pair_distance(c, "anchor", "positive") - far, 0));
}

inline Value multi_margin_entry(Call& c) {
  const Value labels = unsqueezed(flat(c.tensor("target")), 1);
  const Value x = reshape(wide(c), {labels.shape()[0], at_least_1d(c.tensor()).shape().back()});
  const Value shortfall = relu(c.number("margin", 1) - gather(x, 1, labels) + x);
  Value terms =
      where(tsched::equal(places(x, 1), labels), 0, c.number("p", 1) == 1 ? shortfall : shortfall * shortfall);
  if (c.has("weight")) terms = terms * index(flat(stop_gradient(loss_weight(c))), {labels});
  return total_loss(c, mean(terms, {1}));
}

inline void add_distances(Table& table) {
  // clang-format off
  add_rows(table, {
    {"dist", [](Call& c) { return row_norm(flat(wide(c) - wide(c, "other")), c.number("p", 2)); }},
    {"pairwise_distance", [](Call& c) {
      c.ignore({"keepdim"});
      return as_result(c, pair_distance(c, "x1", "x2"));
    }},
    {"cdist _cdist_forward", cdist_entry},
    {"cosine_similarity", cosine_similarity_entry},
    {"cosine_embedding_loss", cosine_embedding_entry},
    {"hinge_embedding_loss", hinge_embedding_entry},
    {"triplet_margin_loss", triplet_margin_entry},
    {"multi_margin_loss", multi_margin_entry},
    {"soft_margin_loss", [](Call& c) { return total_loss(c, softplus(-wide(c) * stop_gradient(wide(c, "target")))); }},
    {"margin_ranking_loss", [](Call& c) {
      const Value lead = wide(c, "target") * (wide(c, "input1") - wide(c, "input2"));
      return total_loss(c, clamp_min(c.number("margin", 0) - lead, 0));
    }},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries

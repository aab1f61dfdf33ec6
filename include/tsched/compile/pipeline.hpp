#pragma once

#include <utility>
#include <vector>

#include "tsched/autodiff/bodies.hpp"
#include "tsched/autodiff/halves.hpp"
#include "tsched/autodiff/partition.hpp"
#include "tsched/compile/autotune.hpp"
#include "tsched/compile/invariants.hpp"
#include "tsched/compile/nested_plans.hpp"
#include "tsched/compile/stage.hpp"
#include "tsched/compile/user_passes.hpp"
#include "tsched/passes/bind_sizes.hpp"
#include "tsched/passes/choose_layouts.hpp"
#include "tsched/passes/chunk_logits.hpp"
#include "tsched/passes/copy_weights.hpp"
#include "tsched/passes/effects.hpp"
#include "tsched/passes/guard_updates.hpp"
#include "tsched/passes/materialize.hpp"
#include "tsched/passes/pad_products.hpp"
#include "tsched/passes/place_slices.hpp"
#include "tsched/passes/simplify.hpp"
#include "tsched/passes/slice_products.hpp"
#include "tsched/passes/widen_formulas.hpp"
#include "tsched/rewrites/rewrite.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

/// The passes from a user's graph to one that is ready for fusion, in order. make_plan.hpp goes on from there.
/// A row has the form of graph that it takes, whether loops' bodies get it too, the pass, and what it leaves true.
[[nodiscard]] inline std::vector<PipelineStage> pipeline(const Compilation& c) {
  constexpr Form written = Form::written, source = Form::source, joint = Form::joint, partitioned = Form::partitioned;
  constexpr Scope step = Scope::step, any = Scope::any;
  using In = const Graph&;
  using namespace invariant;
  const auto slices = [&](Graph g) {
    return place_slices(std::move(g), [&](const Op& op, const Call& call) { return c.backend->keeps(op, call); });
  };
  const auto copies = [&](Graph g) {
    if (c.refresh == nullptr) return g;
    const auto is_ours = [&](const std::string& key) { return !store_of(*c.options->state).adopted.contains(key); };
    return copy_weights(std::move(g), is_ours, *c.refresh);
  };
  const auto count = [&](const char* name, int matches) {
    if (matches > 0) c.report->rules[name] += matches;
  };
  const auto products = [&, count](Graph g) {
    if (c.options->fuse) count("split products", split_products(g));
    if (c.options->fuse) count("widen formulas", widen_formulas(g));
    count("pad products", pad_products(g));
    return g;
  };
  const auto chunks = [&, count](Graph g) {
    if (c.logits != nullptr) count("chunk logits", chunk_logits(g, *c.logits, c.mode.split));
    return g;
  };
  // clang-format off
  return {
    {written, step, "bind_sizes",        [&](In g) { return bind_sizes(g, *c.sizes); }, constant_extents},
    {written, step, "remove_dead_nodes", remove_dead_nodes},
    {written, step, "place_slices",      slices},
    {written, step, "users' passes",     [&](Graph g) { return run_user_passes(std::move(g), Pass::On::source, c); }},

    {source, any, "place_slices",      slices},
    {source, any, "choose_layouts",    choose_layouts},
    {source, any, "rewrite",           [&](Graph g) { return rewrite(std::move(g), rewrites_of(c), c.report->rules, c.options->fuse); }},
    {source, any, "differentiate",     [&](In g) { return differentiate_with_bodies(g, c); }, no_gradient_placeholder},
    {source, any, "decompose",         [&](Graph g) { return decompose(std::move(g), c); }, only_primitive_ops},
    {source, any, "autotune_ops",      [&](Graph g) { return autotune_ops(std::move(g), c); }},
    {source, any, "remove_dead_nodes", remove_dead_nodes},

    {joint, step, "guard_updates",      [&](Graph g) { return guard_updates(std::move(g), {.split = c.mode.split}); }},
    {joint, step, "remove_dead_nodes",  remove_dead_nodes},
    {joint, step, "users' passes",      [&](Graph g) { return run_user_passes(std::move(g), Pass::On::joint, c); }},
    {joint, any,  "prune_bodies",       prune_bodies},
    {joint, any,  "chain_effects",      chain_effects, effects_chained},
    {joint, any,  "save_overwritten",   [&](Graph g) { return c.mode.split ? save_what_forward_overwrites(g)
                                                                           : std::move(g); }},
    {joint, any,  "shape_products",     products},
    {joint, any,  "place_operands",     place_operands, operands_placed},
    {joint, any,  "simplify",           simplify},
    {joint, any,  "specialize",         [&](Graph g) { return c.backend->specialize(std::move(g)); }},
    {joint, any,  "partition",          [&](In g) { return partition(g, c.options->partitioner); }, reads_only_saved},
    {joint, any,  "prune_bodies",       prune_bodies},
    {joint, step, "users' passes",      [&](Graph g) { return run_user_passes_on_halves(std::move(g), c); }},
    {joint, step, "chunk_logits",       chunks},
    {joint, step, "copy_weights",       copies},

    {partitioned, any, "place_results", place_results, no_stored_view},
  };
  // clang-format on
}

}  // namespace tsched::detail

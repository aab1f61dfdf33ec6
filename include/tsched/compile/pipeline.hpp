#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tsched/algo/plan/schedule.hpp"
#include "tsched/algo/verify.hpp"
#include "tsched/autodiff/bodies.hpp"
#include "tsched/autodiff/differentiate.hpp"
#include "tsched/autodiff/differentiate_control.hpp"
#include "tsched/autodiff/halves.hpp"
#include "tsched/autodiff/partition.hpp"
#include "tsched/compile/dump.hpp"
#include "tsched/compile/nested_plans.hpp"
#include "tsched/dist/agreement.hpp"
#include "tsched/lower/lower.hpp"
#include "tsched/passes/bind_sizes.hpp"
#include "tsched/passes/decompose.hpp"
#include "tsched/passes/effects.hpp"
#include "tsched/passes/guard_updates.hpp"
#include "tsched/passes/materialize.hpp"
#include "tsched/passes/simplify.hpp"
#include "tsched/plan/no_reuse.hpp"
#include "tsched/report/describe_buffers.hpp"
#include "tsched/report/describe_saved.hpp"
#include "tsched/report/summarize.hpp"
#include "tsched/rewrites/rewrite.hpp"
#include "tsched/runtime/options.hpp"
#include "tsched/runtime/planned.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

/// A backend with its type erased, so that the pipeline is built once.
struct AnyBackend {
  template <Backend B>
  explicit AnyBackend(const std::shared_ptr<B>& own)
      : keeps([own](const Op& op, const Call& call) { return own->keeps(op, call); }),
        specialize([own](Graph graph) { return own->specialize(std::move(graph)); }),
        choose([own](const std::vector<Kernel>& kernels) { return own->choose(kernels); }),
        instantiate([own](const Plan& plan, std::vector<Arguments> steps, Half which) {
          return own->instantiate(plan, std::move(steps), which);
        }) {}

  CallFilter keeps;
  std::function<Graph(Graph)> specialize;
  std::function<std::vector<KernelChoice>(const std::vector<Kernel>&)> choose;
  decltype(Planned::instantiate) instantiate;
};

struct Circumstances {
  bool split = false;
  /// Scans keep few of their carries.
  bool scarce = false;
  /// Another try will put more state on the host, so one whose state breaks the budget need not find its least.
  bool has_sequel = false;
};

/// The passes from a user's graph to a verified plan. The options have their preset applied.
class Pipeline {
 public:
  Pipeline(AnyBackend backend, const Options& options, Circumstances how, dist::Agreement agreement)
      : backend_(std::move(backend)),
        agreement_(std::move(agreement)),
        options_(&options),
        store_(&store_of(*options.state)),
        how_(how),
        table_(decomposition_table(*options.scheme, options.decompositions)) {}

  /// `room` is the most that the device has for the program.
  [[nodiscard]] Planned run(const Graph& user, const std::vector<Size>& sizes, std::int64_t room) && {
    Graph graph = remove_dead_nodes(bind_sizes(user, sizes));
    graph = run_passes(Pass::On::source, std::move(graph));
    graph = joint(std::move(graph), report().rules);
    graph = remove_dead_nodes(guard_updates(std::move(graph), {.split = how_.split}));
    graph = run_passes(Pass::On::joint, std::move(graph));
    graph = partitioned(graph);
    graph = run_passes_on_halves(std::move(graph));
    describe_saved(graph, !options_->partitioner, report());
    graph = place_results(graph);
    plan(graph, room);
    planned_.graph = std::make_shared<const Graph>(std::move(graph));
    report().sizes = sizes;

    planned_.instantiate = backend_.instantiate;
    return std::move(planned_);
  }

 private:
  Report& report() { return planned_.report; }

  [[nodiscard]] Graph joint(Graph graph, Matches& matches) const {
    Rules rules = options_->rewrites;
    rules.add<Control>("keep few carries", [this](const Control& op, const Call& call) {
      return keep_few_carries(op, call.inputs, how_.scarce);
    });
    graph = rewrite(std::move(graph), rules, matches);
    const BodyPasses passes{
        [&](Graph body) { return joint(std::move(body), matches); },
        [this](const Graph& body) { return partition(simplify(place_operands(body)), options_->partitioner); }};
    graph = differentiate(graph, [&](const Control& op, const Backward& b) { return control_gradient(op, b, passes); });
    return decomposed(std::move(graph), matches);
  }

  [[nodiscard]] Graph decomposed(Graph graph, Matches& matches) const {
    return remove_dead_nodes(decompose(std::move(graph), table_, backend_.keeps, matches));
  }

  [[nodiscard]] Graph partitioned(const Graph& joint, bool is_body = false) const {
    Graph graph = chain_effects(prune_bodies(joint));
    if (how_.split && !is_body) graph = save_what_forward_overwrites(graph);
    graph = backend_.specialize(simplify(place_operands(graph)));
    return prune_bodies(partition(graph, options_->partitioner));
  }

  /// A plan with its bodies' plans, and no costs yet.
  [[nodiscard]] Plan lowered(const Graph& graph, LoweringOptions how, Matches& matches) const {
    Plan made = lower(graph, fuse(graph, options_->fuse), how);
    lower_bodies(made, [&](Graph body) {
      return lowered(place_results(partitioned(joint(std::move(body), matches), true)), {}, matches);
    });
    return made;
  }

  /// Chooses every kernel, nested ones too, and returns them with their choices.
  [[nodiscard]] std::pair<std::vector<Kernel>, std::vector<KernelChoice>> costed(Plan& plan) const {
    std::vector<Kernel> kernels;
    number_kernels(plan, kernels);
    std::vector<KernelChoice> choices = backend_.choose(kernels);
    agreement_.settle(choices);
    apply_costs(plan, choices);
    return {std::move(kernels), std::move(choices)};
  }

  [[nodiscard]] Graph joined(const Halves& halves) const { return chain_effects(place_operands(join_halves(halves))); }

  /// Runs one pass, and decomposes what it added unless autodiff is still to come.
  [[nodiscard]] Graph run_one(const Pass& pass, const Graph& graph) {
    Graph result = run_pass(pass, graph);
    log_line("passes", "the pass '", pass.name, "' turns ", data_of(graph).nodes.size(), " nodes into ",
             data_of(result).nodes.size());
    report().passes.push_back(pass.name);
    return pass.on == Pass::On::source ? remove_dead_nodes(result) : decomposed(std::move(result), report().rules);
  }

  [[nodiscard]] Graph run_passes(Pass::On on, Graph graph) {
    for (const Pass& pass : options_->passes) {
      if (pass.on != on) continue;
      if (on == Pass::On::joint) graph = merge_equal_nodes(graph);
      if (pass.measures) {
        measure(graph, [&] {
          Matches uncounted;
          return on == Pass::On::source ? partitioned(joint(functionalize(graph), uncounted)) : partitioned(graph);
        });
      }
      graph = run_one(pass, graph);
    }
    return graph;
  }

  /// One side's pass may change the boundary for the other's to match, so it is checked when all have run.
  [[nodiscard]] Graph run_passes_on_halves(Graph graph) {
    const std::vector<Pass>& passes = options_->passes;
    if (!how_.split && std::ranges::none_of(passes, [](const Pass& pass) { return pass.on >= Pass::On::forward; }))
      return graph;
    graph = unchain_effects(graph);
    if (std::ranges::any_of(passes, [](const Pass& pass) { return pass.on >= Pass::On::forward && pass.measures; })) {
      measure(graph, [&] { return chain_effects(graph); });
    }
    Halves halves = split_halves(graph);
    std::vector<std::string> suspects;
    for (const Pass::On on : {Pass::On::forward, Pass::On::backward}) {
      Graph& half = on == Pass::On::forward ? halves.forward : halves.backward;
      for (const Pass& pass : passes) {
        if (pass.on != on) continue;
        half = run_one(pass, half);
        suspects.push_back(cat("'", pass.name, "'"));
      }
    }
    if (const std::vector<std::string> faults = boundary_faults(halves); !faults.empty()) {
      fail("after the passes ", join(suspects), ", forward and backward disagree: ", join(faults, "; "));
    }
    return joined(halves);
  }

  /// Takes the graph through the rest of the built-in passes, and notes each kernel's time on the nodes it came from.
  void measure(Graph& graph, const std::function<Graph()>& partitioned_copy) const {
    std::vector<Node>& nodes = data_of(graph).nodes;
    for (int i = 0; Node & node : nodes) node.origin.account = i++;
    const Graph ready = place_results(partitioned_copy());
    Matches uncounted;
    Plan trial = lowered(ready, {}, uncounted);
    static_cast<void>(costed(trial));
    for (Node& node : nodes) node.origin.microseconds = 0;
    for (std::size_t i = 0; i < trial.kernels.size(); ++i) {
      const std::vector<int>& accounts = trial.kernels[i].accounts;
      for (const int account : accounts) {
        nodes[account].origin.microseconds +=
            static_cast<float>(trial.tasks.tasks[i].cost / static_cast<double>(accounts.size()));
      }
    }
  }

  void plan(const Graph& graph, std::int64_t room) {
    Plan& plan = planned_.plan;

    report().state_bytes = store_->bytes + store_->missing_bytes(data_of(graph));
    std::vector<Kernel> kernels;
    std::vector<KernelChoice> choices;
    const Matches outer_matches = report().rules;
    const auto make_plan = [&](std::optional<std::int64_t> budget) {
      report().rules = outer_matches;
      report().memory_budget = budget;
      plan = lowered(graph, {.spares = budget.has_value(), .split = how_.split}, report().rules);
      std::tie(kernels, choices) = costed(plan);
      report().io_bytes = 0;
      report().host_bytes = store_->host_bytes + store_->missing_bytes(data_of(graph), true);
      for (const External& external : plan.externals) {
        if (external.kind == External::Kind::state || plan.tasks.buffers[external.buffer].replaces) continue;
        std::int64_t& total = external.kind == External::Kind::host ? report().host_bytes : report().io_bytes;
        total = checked_add(total, port_bytes(external, *store_->queue));
      }
      schedule(budget, report().state_bytes + report().io_bytes);
    };
    make_plan(options_->memory_budget);

    if (report().state_bytes + report().io_bytes + plan.schedule.arena_bytes > room) make_plan(room);
    describe(graph, choices);
    dump_kernels(kernels, choices);
  }

  /// `fixed` is the part of the budget that lies outside the arena.
  void schedule(std::optional<std::int64_t> budget, std::int64_t fixed) {
    if (how_.has_sequel && budget && fixed >= *budget) throw BudgetError("the state alone does not fit", INT64_MAX);
    Plan& plan = planned_.plan;
    algo::ScheduleOptions planning{
        .streams = *options_->streams, .alignment = buffer_alignment, .effort = options_->effort};
    planning.other_bytes = std::max(fixed, 16_MiB);
    // Transfers run ahead as far as a budget allows.
    if (budget && (options_->sharding.ranks || options_->offload.any())) planning.max_growth = 10;
    if (budget) planning.budget = std::max<std::int64_t>(*budget - fixed, 0);
    std::int64_t least = 0;
    try {
      plan.schedule =
          options_->reuse_memory ? algo::schedule(plan.tasks, planning) : schedule_without_reuse(plan.tasks, planning);
      if (!budget && options_->reuse_memory)
        plan.schedule = with_fewer_waits(plan.tasks, planning, std::move(plan.schedule));
      least = fixed + plan.schedule.arena_bytes;
    } catch (const BudgetError& error) {
      least = fixed + error.least();
    }
    if (budget && least > *budget) {
      throw BudgetError(
          cat("the program does not fit in ", *budget, " bytes",
              budget == options_->memory_budget ? "" : ", all that the device has free", "; the least found is ", least,
              ", of which ", fixed, " are state, inputs and outputs; ", plan.describe_largest_step()),
          least);
    }
    algo::verify(plan.tasks, plan.schedule, planning);
  }

  void describe(const Graph& graph, const std::vector<KernelChoice>& choices) {
    report().device = store_->queue->name();
    report().preset = options_->preset;
    describe_schedule(planned_.plan, choices, *options_->capture, report());
    BufferLister(planned_.plan, data_of(graph), options_->fuse, report()).run();
    for (const Half half : {Half::forward, Half::backward}) {
      for (const Part& part : parts_of(planned_.plan, half, *options_->capture))
        report().captured_parts += part.captured ? 1 : 0;
    }
    planned_.fallback_halves = describe_fallbacks(planned_.plan, choices, *options_->capture, report());
    std::vector<std::string> reasons;
    for (const Report::Fallback& fallback : report().fallbacks)
      log_line("fallbacks", reasons.emplace_back(cat(fallback.subject, ": ", fallback.reason)));
    if (options_->strict && !reasons.empty())
      fail("the step needs a fallback, which `strict` forbids: ", join(reasons, "; "));
  }

  AnyBackend backend_;
  dist::Agreement agreement_;
  const Options* options_;
  StateStore* store_;
  Circumstances how_;
  Rules table_;
  Planned planned_;
};

}  // namespace tsched::detail
